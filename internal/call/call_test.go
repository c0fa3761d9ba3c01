package call

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

const (
	here  wire.Addr = 1<<24 | 1<<8 | 1
	first wire.Addr = 1<<24 | 2<<8 | 1
	other wire.Addr = 1<<24 | 3<<8 | 1

	requestID = 5
)

// How a member stands with the request.
var (
	due      = inspect.Member{Addr: first, Joined: true, Sent: requestID - 1}
	consumed = inspect.Member{Addr: first, Joined: true, Sent: requestID, Consumed: requestID}
	dropped  = inspect.Member{Addr: first, Sent: requestID, LostFirst: requestID, LostLast: requestID}
	absent   = inspect.Member{Addr: first, Sent: requestID - 1, LostFirst: requestID, LostLast: requestID}
	away     = inspect.Member{Addr: first, Sent: requestID - 1}
)

func report(sent uint64, members ...inspect.Member) inspect.Stream {
	return inspect.Stream{Sent: sent, Members: members}
}

// A trial is a call, and the other end of it.
type trial struct {
	*Call
	t    *testing.T
	ends int
}

func begin(t *testing.T, group bool) *trial {
	c := &trial{t: t}
	c.Call = NewCaller(7).Begin(group, func() { c.ends++ })
	return c
}

func (c *trial) answer(from wire.Addr, status Status) {
	to, data, ok := ParseRequest(here, c.Request([]byte("ping")))
	if !ok || to.Addr != here || to.Service() != "midplane/reply/0000000000000007" || to.Service() != c.caller.Service() {
		c.t.Fatalf("the return address is %+v", to)
	}
	c.caller.Receive(from, to.Reply(status, data))
}

func (c *trial) is(want State) {
	c.t.Helper()
	if got := c.State(); got != want || c.ends != int(want/Over) {
		c.t.Fatalf("the call is in state %d and has ended %d times, want state %d", got, c.ends, want)
	}
}

func TestWhatComesOfARequest(t *testing.T) {
	settle := func(m ...inspect.Member) func(*trial) {
		return func(c *trial) { c.Settled(report(requestID, m...)) }
	}
	abandon := func(m inspect.Member) func(*trial) {
		return func(c *trial) { c.Abandon(report(requestID-1, m), context.Canceled) }
	}
	answer := func(status Status) func(*trial) { return func(c *trial) { c.answer(first, status) } }
	expire := (*trial).Expire
	type steps []func(*trial)
	for name, test := range map[string]struct {
		steps
		want error
	}{
		"a reply":                       {steps{answer(Replied)}, nil},
		"a late reply":                  {steps{settle(consumed), answer(Replied)}, nil},
		"a reply from the dropped":      {steps{settle(dropped), answer(Replied)}, nil},
		"a second subscriber's reply":   {steps{answer(Left), settle(consumed), answer(Replied)}, nil},
		"ignored":                       {steps{answer(Ignored)}, ErrNoReply},
		"ignored by all":                {steps{answer(Left), settle(consumed), expire}, ErrNoReply},
		"ignored by one, and dropped":   {steps{answer(Left), settle(dropped), expire}, ErrOutcomeUnknown},
		"a lost reply":                  {steps{settle(consumed), expire}, ErrOutcomeUnknown},
		"never sent":                    {steps{settle(absent)}, ErrNotDelivered},
		"removed":                       {steps{settle()}, ErrOutcomeUnknown},
		"abandoned when written off":    {steps{abandon(absent)}, ErrNotDelivered},
		"abandoned while it may yet go": {steps{abandon(away)}, context.Canceled},
	} {
		t.Run(name, func(t *testing.T) {
			for _, group := range []bool{false, true} {
				c := begin(t, group)
				c.Sent(requestID, report(requestID-1, due))
				for _, step := range test.steps {
					if c.State() == Over {
						t.Fatal("the call has ended early")
					}
					step(c)
				}
				c.is(Over)
				if got := c.Close(); len(got) != 1 || !errors.Is(got[0].Err, test.want) || test.want == nil && string(got[0].Reply) != "ping" {
					t.Errorf("got %v, want %v", got, test.want)
				}
			}
		})
	}
}

func TestAnAskWaitsForEachMemberAndKeepsItsFirstAnswer(t *testing.T) {
	c, second := begin(t, true), due
	second.Addr = other
	c.answer(other, Failed) // before the sender has looked who was asked
	c.is(Sending)
	c.Sent(requestID, report(requestID-1, due, second))
	c.answer(other, Replied)
	c.is(Waiting)
	c.Settled(report(requestID, consumed, second))
	c.is(Lingering)
	c.answer(first, Replied)
	c.is(Over)
	c.Expire()
	c.is(Over)
	got := c.Close()
	if remote, ok := errors.AsType[*RemoteError](got[1].Err); got[0].Addr != first || got[0].Err != nil || !ok || remote.From != other || remote.Text != "ping" {
		t.Errorf("got %v", got)
	}
}

func TestAnAskDoesNotWaitForAMemberThatWasPassedOver(t *testing.T) {
	c := begin(t, true)
	c.Sent(requestID, report(requestID, away))
	c.is(Over)
}

func TestACallWaitsBehindOtherRepliesButNotForEver(t *testing.T) {
	for from, want := range map[wire.Addr]time.Duration{first: replyHold, other: Grace} {
		c := begin(t, false)
		c.Sent(requestID, inspect.Stream{})
		c.Settled(report(requestID, consumed))
		var waited time.Duration
		for ; c.State() != Over && waited < time.Minute; waited += Grace {
			c.caller.Receive(from, ReturnAddress{number: 2}.Reply(Replied, make([]byte, 1<<20)))
			c.Expire()
		}
		if waited != want {
			t.Errorf("beside replies from %v it waited %v, want %v", from, waited, want)
		}
	}
}

func TestStrayRepliesAreDropped(t *testing.T) {
	c := begin(t, false)
	c.Sent(requestID, inspect.Stream{})
	c.caller.Receive(first, []byte("short"))
	c.caller.Receive(first, ReturnAddress{number: 2}.Reply(Replied, nil))
	c.Close()
	c.answer(first, Replied)
	if c.is(Waiting); len(c.caller.calls) != 0 {
		t.Error("a closed call is remembered")
	}
}
