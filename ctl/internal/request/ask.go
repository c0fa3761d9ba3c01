// Package request asks groups, and answers requests from a command.
package request

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/view"
)

// The kinds of outcome.
const (
	replied      = "reply"
	failed       = "error"
	notDelivered = "not-delivered"
	unknown      = "unknown"
)

// rejoinTime is for a member that has only just been there.
const rejoinTime = 2 * time.Second

// An Outcome is what came of a request at one member.
type Outcome struct {
	Addr midplane.Addr `json:"addr"`
	Kind string        `json:"outcome"`
	// A reply is in Reply if it is UTF-8, and otherwise in Binary.
	Reply  *string `json:"reply,omitempty"`
	Binary []byte  `json:"reply_base64,omitempty"`
	Error  string  `json:"error,omitempty"`
}

// Replied reports whether the member answered with a reply.
func (o Outcome) Replied() bool { return o.Kind == replied }

func describe(o midplane.Outcome) Outcome {
	switch remote, refused := errors.AsType[*midplane.RemoteError](o.Err); {
	case o.Err == nil && utf8.Valid(o.Reply):
		return Outcome{Addr: o.Addr, Kind: replied, Reply: new(string(o.Reply))}
	case o.Err == nil:
		return Outcome{Addr: o.Addr, Kind: replied, Binary: o.Reply}
	case refused:
		return Outcome{Addr: o.Addr, Kind: failed, Error: remote.Text}
	case errors.Is(o.Err, midplane.ErrNoReply):
		return Outcome{Addr: o.Addr, Kind: failed, Error: "it consumed the request, and did not answer"}
	}
	described := Outcome{Addr: o.Addr, Kind: unknown, Error: strings.TrimPrefix(o.Err.Error(), "midplane: ")}
	if errors.Is(o.Err, midplane.ErrNotDelivered) {
		described.Kind = notDelivered
	}
	return described
}

// Table shows a row for each outcome.
func Table(outcomes []Outcome) string {
	var t view.Table
	t.Row("MEMBER", "OUTCOME", "DETAIL")
	for _, o := range outcomes {
		detail := string(o.Binary) + o.Error
		if o.Reply != nil {
			detail = *o.Reply
		}
		t.Row(o.Addr, o.Kind, strings.TrimSuffix(detail, "\n"))
	}
	return t.String()
}

// Ask sends a request to a group, and returns one outcome for each member, by
// address. It waits for the named members, and then for replies, only so long.
func Ask(ctx context.Context, group *midplane.Group, named []midplane.Addr, request []byte, wait, timeout time.Duration) ([]Outcome, error) {
	outcomes, anyone, err := gather(ctx, group, named, wait)
	if anyone && err == nil {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		var answers []midplane.Outcome
		answers, err = group.Ask(ctx, request)
		for _, answer := range answers {
			outcomes = append(outcomes, describe(answer))
		}
	}
	slices.SortFunc(outcomes, func(a, b Outcome) int { return cmp.Compare(a.Addr, b.Addr) })
	return append([]Outcome{}, outcomes...), err // which is never null in JSON
}

// gather removes the members that have not joined in time, since one that is down
// must not keep the others from being asked. It reports whether anyone is left.
func gather(ctx context.Context, group *midplane.Group, members []midplane.Addr, wait time.Duration) (absent []Outcome, anyone bool, err error) {
	if err := await(ctx, group, members, wait); !errors.Is(err, context.DeadlineExceeded) {
		return nil, true, err
	}

	// One side of a logical node cannot be removed, so the other is named instead.
	var present, missing []midplane.Addr
	for _, m := range group.Stream().Members {
		if m.Joined {
			present = append(present, m.Addr)
		} else {
			missing = append(missing, m.Addr, m.Addr.Node())
			absent = append(absent, Outcome{Addr: m.Addr, Kind: notDelivered, Error: m.Reason})
		}
	}
	if present == nil {
		return absent, false, group.Close()
	}
	if err := group.Remove(missing...); err != nil {
		return nil, false, err
	}
	return absent, true, await(ctx, group, present, max(wait, rejoinTime))
}

func await(ctx context.Context, group *midplane.Group, members []midplane.Addr, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return group.Add(ctx, members...)
}
