package table

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// A Status describes a table and its copies.
type Status struct {
	Table ID `json:"table"`
	// Writer is the active's copy. Its Addr is zero while nobody writes.
	Writer CopyStatus `json:"writer"`
	// Readers include the standby's copy, and are in order of address.
	Readers []CopyStatus `json:"readers"`
	// Gone, from [Writer.Applied], are the readers that have gone since its last call.
	Gone []CopyStatus `json:"gone,omitempty"`
}

// A CopyStatus describes one process's copy of a table.
type CopyStatus struct {
	Addr    midplane.Addr `json:"addr"`
	PID     int           `json:"pid"`
	Standby bool          `json:"standby,omitempty"` // it is kept by Serve
	Prefix  []byte        `json:"prefix,omitempty"`
	Entries int           `json:"entries"`
	// Digest is equal for equal entries.
	Digest uint64 `json:"digest"`
	Synced bool   `json:"synced"`
	// Silent is set if it has not answered, so that nothing else is known of it.
	Silent bool `json:"silent,omitempty"`
	// Lag is how many writes its application is behind. While it has none of this writer's, that is all.
	Lag uint64 `json:"lag"`
	// Resyncs counts the times that it has had to find its place by digests, as it does at first.
	Resyncs int `json:"resyncs"`
	// Refused counts the keys whose last change it has refused. Refusals has up to 4,096 of them.
	Refused  int       `json:"refused"`
	Refusals []Refusal `json:"refusals,omitempty"`
	// Failure is the last error of its function, until that succeeds, or why it has not answered.
	Failure string `json:"failure,omitempty"`
}

// A Refusal is a change that a reader would not make.
type Refusal struct {
	Key    []byte `json:"key"`
	Reason string `json:"reason"`
}

// Tables lists the chassis's tables that are served or read, in order.
func Tables(ctx context.Context, node *midplane.Node) ([]ID, error) {
	directory, err := node.Names(ctx, namePrefix)
	var ids []ID
	for _, name := range directory.Names {
		if id, _, ok := ParseService(name.Name); ok && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// Inspect asks each copy of a table how it stands, from any card. It waits that long for them.
func Inspect(ctx context.Context, node *midplane.Node, id ID, wait time.Duration) (Status, error) {
	if err := id.check(); err != nil {
		return Status{}, err
	}
	directory, err := node.Names(ctx, id.copies())
	if err != nil {
		return Status{}, err
	}
	var copies roster
	defer copies.close()
	copies.enrol(directory.Names)
	answers := copies.askAll(ctx, node, question{Refusals: true}, wait)
	writer := new(answer)
	for _, a := range answers {
		if a.Base.Version != 0 && a.Reign.Term >= writer.Reign.Term {
			writer = a
		}
	}
	return describe(id, writer, slices.DeleteFunc(answers, func(a *answer) bool { return a == writer })), nil
}

func describe(id ID, writer *answer, readers []*answer) Status {
	status := Status{Table: id, Writer: writer.describe(&writer.state), Readers: []CopyStatus{}}
	status.Writer.Standby, status.Writer.Lag = false, 0
	for _, a := range readers {
		status.Readers = append(status.Readers, a.describe(&writer.state))
	}
	slices.SortFunc(status.Readers, func(a, b CopyStatus) int { return cmp.Or(cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.PID, b.PID)) })
	return status
}

func (a *answer) describe(writer *state) CopyStatus {
	s := a.Report
	if s.Lag = writer.Version; a.Source == writer.Log {
		s.Lag -= min(a.Applied, s.Lag)
	}
	if a.from != nil {
		s.Addr, s.PID, s.Standby = a.from.name.Addr, a.from.name.PID, a.serves()
	}
	if a.err != nil {
		s.Silent, s.Failure = true, cmp.Or(s.Failure, "it does not answer")
	}
	slices.SortFunc(s.Refusals, func(a, b Refusal) int { return bytes.Compare(a.Key, b.Key) })
	return s
}

// Applied waits until every live reader's function has had all that has been written, and
// the standby has too. The status says who has refused which key, and who has gone.
//
// If ctx ends first, or the role, the error names who is behind, and there is still a status.
func (w *Writer) Applied(ctx context.Context) (Status, error) {
	c := w.copy
	c.mu.Lock()
	own, err := &answer{state: c.state()}, w.err
	c.mu.Unlock()
	if err != nil {
		return Status{Table: c.id}, err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(w.life, func() { cancel(context.Cause(w.life)) })()

	// The roster is kept up to date for as long as anyone is waited for.
	var gone []*contact
	listed, watched := make(chan []*contact, 1), make(chan struct{})
	go func() {
		defer close(watched)
		defer close(listed)
		gone = w.watchRoster(ctx, listed, cancel)
	}()
	q := question{Log: own.Log, Version: own.Version, Refusals: true}
	answers := each(<-listed, func(reader *contact) *answer { return w.awaitApplied(ctx, reader, q) })
	err = cmp.Or(context.Cause(ctx), context.Cause(w.life)) // the reign's end empties the roster, maybe sooner than it ends ctx
	cancel(nil)
	<-watched

	answers = slices.DeleteFunc(answers, func(a *answer) bool { return a.from.listed.Err() != nil && !a.has(q) })
	status := describe(c.id, own, answers)
	status.Writer.Addr = c.node.Addr()
	for _, reader := range gone {
		status.Gone = append(status.Gone, (&answer{from: reader}).describe(&own.state))
	}
	return status, behind(&status, err)
}

func (a *answer) has(q question) bool {
	return mark{log: a.Source, version: a.Applied}.covers(q.Log, q.Version)
}

// watchRoster hands over the readers that are listed at first, and returns those that go.
func (w *Writer) watchRoster(ctx context.Context, first chan<- []*contact, fail func(error)) (gone []*contact) {
	var names []inspect.Name
	for change, err := range w.copy.node.WatchNames(ctx, w.copy.id.copies()) {
		if err != nil {
			fail(err)
			break
		}
		names = slices.DeleteFunc(append(names, change.Added...), func(name inspect.Name) bool {
			return w.copy.isOwn(name) || slices.Contains(change.Removed, name)
		})
		if gone = append(gone, w.roster.enrol(names)...); first != nil {
			first <- w.roster.all()
			first = nil
		}
	}
	return gone
}

// awaitApplied returns the last answer that a reader has given.
func (w *Writer) awaitApplied(ctx context.Context, reader *contact, q question) *answer {
	last := &answer{from: reader, err: context.Canceled}
	for !last.has(q) && ctx.Err() == nil && reader.listed.Err() == nil {
		if a := reader.ask(ctx, w.copy.node, q); a.err == nil {
			last = a
		} else {
			sleep(ctx, firstRetry)
		}
	}
	return last
}

func behind(status *Status, cause error) error {
	var who []string
	for _, r := range status.Readers {
		if r.Lag > 0 {
			who = append(who, fmt.Sprintf("process %d on %v (%s)", r.PID, r.Addr, cmp.Or(r.Failure, fmt.Sprint(r.Lag, " writes behind"))))
		}
	}
	if who == nil || cause == nil {
		return cause
	}
	return fmt.Errorf("%w: table %v is not applied by %s", cause, status.Table, strings.Join(who, ", "))
}
