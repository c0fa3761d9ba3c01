package table

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

func TestAppliedNamesRefusalsAndWhoHasGone(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, _ := s.serve(s.rp)
	reader := s.follow(func(changes []table.Change) error {
		for i, c := range changes {
			if string(c.Value) == "bad" {
				changes[i].Refused = errHardware
			}
		}
		return nil
	})
	refusals := func() string {
		status := s.applied(w, 1).Readers[0]
		return fmt.Sprintf("%v %d %s", status.Addr, status.Refused, status.Refusals)
	}
	s.put(w, plain{"a": "bad", "b": "good", "c": "bad", "d": "bad"})
	s.ok(w.Delete([]byte("d")))
	if got := refusals(); got != "1.2.1 2 [{a the hardware says no} {c the hardware says no}]" {
		t.Errorf("got %s", got)
	}
	s.put(w, plain{"a": "good"})
	s.ok(w.Delete([]byte("c")))
	if got := refusals(); got != "1.2.1 0 []" {
		t.Errorf("once they are mended, got %s", got)
	}
	s.ok(reader.Close())
	var gone []table.CopyStatus
	s.until("the reader has gone", func() bool {
		status, err := w.Applied(s.ctx)
		s.ok(err)
		gone = append(gone, status.Gone...)
		return len(status.Readers) == 0
	})
	if len(gone) == 0 || gone[0].Addr != s.lc.Addr() || len(s.applied(w, 0).Gone) > 0 {
		t.Errorf("gone are %+v, want %v to be named once", gone, s.lc.Addr())
	}
}

func TestAppliedWaitsForAReaderUntilItGoes(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, _ := s.serve(s.rp)
	s.put(w, plain{"a": "1"})
	s.follow(func([]table.Change) error { return errHardware })
	s.until("Applied names who is behind", func() bool {
		ctx, cancel := context.WithTimeout(s.ctx, tolerance)
		defer cancel()
		_, err := w.Applied(ctx)
		return errors.Is(err, context.DeadlineExceeded) && strings.Contains(err.Error(), "on 1.2.1 (the hardware says no)")
	})
	s.network.Crash(s.lc.Addr())
	if status, err := w.Applied(s.ctx); err != nil || len(status.Readers) != 0 || len(status.Gone) != 1 {
		t.Errorf("got %+v, %v; want the reader gone", status, err)
	}
}

func TestSwitchoverChangesNothingAtAReader(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, _ := s.serve(s.rp)
	successor, _ := s.serveLater(s.open(addr("1.1.2")))
	var d diary
	s.follow(d.apply)
	s.list(w, plain{"a": "1", "b": "2", "c": "3"})
	s.applied(w, 2)
	s.got(&d, "a=1", "b=2", "c=3")
	s.until("the roles are swapped", func() bool { return s.rp.Switchover(s.ctx) == nil })
	next := successor()
	s.until("the old writer takes no more", func() bool { return errors.Is(w.Put([]byte("a"), []byte("1")), midplane.ErrNotActive) })
	s.has(next, plain{"a": "1", "b": "2", "c": "3"})
	s.list(next, plain{"a": "1", "b": "new"})
	s.applied(next, 2)
	s.got(&d, "b=new", "-c")
}

func TestRestartedWriterTakesTheTableFromAReader(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, server := s.serve(s.rp)
	var d diary
	s.follow(d.apply)
	s.put(w, plain{"a": "1"})
	s.until("a new writer has the table", func() bool { // a reader that is slow to answer is passed over
		s.put(w, plain{"a": "1"})
		s.applied(w, 1)
		s.ok(server.stop())
		w, server = s.serve(s.rp)
		return w.Len() == 1
	})
	s.applied(w, 1)
	s.got(&d, "a=1")
}

func TestWriterThatHasLostEverythingDeletesOnlyByAListing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, server := s.serve(s.rp)
	var d diary
	reader := s.follow(d.apply, table.Prefix("k")) // so no copy has the whole table
	s.list(w, plain{"k1": "1", "k2": "2", "k3": "3"})
	s.applied(w, 1)
	s.got(&d, "k1=1", "k2=2", "k3=3")
	s.ok(server.stop())

	w, _ = s.serve(s.rp)
	abandoned := w.List()
	s.put(w, plain{"k1": "1", "k4": "4"})
	if s.has(w, plain{"k1": "1", "k4": "4"}); s.applied(w, 1).Readers[0].Synced {
		t.Error("the reader is synced with entries that the writer lacks")
	}
	s.got(&d, "k4=4")
	s.ok(w.Delete([]byte("k2")))
	s.applied(w, 1)
	s.got(&d, "-k2")

	listing := w.List()
	s.fails(abandoned.Done(), nil, "another has begun")
	s.put(w, plain{"k1": "1", "k4": "4"})
	s.ok(errors.Join(listing.Done(), reader.Wait(s.ctx)))
	s.applied(w, 1)
	s.got(&d, "-k3")
}

func TestWriterThatAReaderHasNotAnsweredDeletesOnlyByAListing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, server := s.serve(s.rp)
	s.serveLater(s.open(addr("1.1.2")))
	s.list(w, plain{"a": "1"})
	s.applied(w, 1)
	s.freeze(s.rp)
	s.ok(server.stop())
	w, _ = s.serve(s.rp)
	s.put(w, plain{"a": "1"})

	reader := s.follow(nil, table.Holding(pairs(plain{"ahead": "1"}))) // as the silent one might
	s.until("the reader has caught up", func() bool { _, found := reader.Get([]byte("a")); return found })
	s.has(reader, plain{"a": "1", "ahead": "1"})
	s.list(w, plain{"a": "1"})
	s.ok(reader.Wait(s.ctx))
	s.has(reader, plain{"a": "1"})
}

func TestStraySenderChangesNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	tap, err := s.lc.Subscribe("table/fib/1.1")
	s.ok(err)
	s.awaitListed(s.rp, "table/fib/1.1")
	w, server := s.serve(s.rp)
	var parts [][]byte // of a writer that is no more
	s.list(w, plain{"stray": "ghost"})
	for m, err := range tap.Messages(s.ctx) {
		if err != nil && !midplane.IsNotice(err) {
			t.Fatal(err)
		}
		if parts = append(parts, slices.Clone(m.Data)); strings.Contains(string(m.Data), "ghost") {
			break
		}
		s.put(w, plain{"stray": fmt.Sprint("ghost", len(parts))})
	}
	s.ok(errors.Join(tap.Close(), server.stop()))

	w, _ = s.serve(s.rp)
	var d diary
	reader := s.follow(d.apply)
	s.list(w, plain{"a": "1"})
	s.applied(w, 1)
	for _, node := range []*midplane.Node{s.rp, s.lc} {
		stray, err := node.Publish(s.ctx, "table/fib/1.1")
		s.ok(err)
		for _, part := range append(parts, []byte("hello")) {
			s.ok(stray.Send(s.ctx, part))
		}
		_ = stray.Close() // what a pause has it lose is no less harmless
	}
	s.put(w, plain{"b": "2"})
	s.applied(w, 1)
	s.ok(reader.Wait(s.ctx))
	s.got(&d, "a=1", "b=2")
}

func TestSecondWriterIsRefused(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, _ := s.serve(s.rp)
	reader := s.follow(nil)
	s.put(w, plain{"a": "1"})
	err := table.Serve(s.ctx, s.rp, name, func(_ context.Context, w *table.Writer) error { return w.List().Done() })
	s.fails(err, table.ErrSecondWriter, "1.1.1")
	s.applied(w, 1)
	s.has(reader, plain{"a": "1"})
}

func TestErrorOfTheWritersFunctionEndsServe(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.fails(table.Serve(s.ctx, s.rp, name, func(context.Context, *table.Writer) error { return errHardware }), errHardware)
}

func TestWritesUpToTheLimitsArriveAndOthersChangeNothing(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, _ := s.serve(s.rp)
	reader := s.follow(nil)
	key, value := make([]byte, table.MaxKey+1), make([]byte, table.MaxValue+1)
	small := table.Change{Key: []byte("small")}
	s.fails(w.Write(small, table.Change{Key: key}), midplane.ErrTooLarge, "key of 1025 bytes")
	s.fails(w.Write(small, table.Change{Value: value}), midplane.ErrTooLarge, "value of 1048577 bytes")
	s.fails(w.Write(slices.Repeat([]table.Change{{Value: value[1:]}}, 8)...), midplane.ErrTooLarge, "batch")
	_, err := table.Open(s.ctx, s.lc, owner, name, nil, table.Holding(pairs(plain{string(key): ""})))
	s.fails(err, midplane.ErrTooLarge, "key of 1025 bytes")
	s.ok(w.Put(key[1:], value[1:]))
	s.applied(w, 1)
	s.has(reader, plain{string(key[1:]): string(value[1:])})
}

func TestNamesAndOwnersAreChecked(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	for _, bad := range []string{"", "a/b", "a b", "a\n", "\xff", strings.Repeat("n", table.MaxName+1)} {
		s.fails(table.Serve(s.ctx, s.rp, bad, nil), nil, "no name for a table")
		s.fails(table.Follow(s.ctx, s.lc, owner, bad, nil), nil, "no name for a table")
		s.fails(table.FollowAll(s.ctx, s.lc, bad, nil, nil), nil, "no name for a table")
	}
	for _, bad := range []midplane.Addr{0, midplane.Any, addr("1.1.1"), addr("1.1.standby")} {
		_, err := table.Open(s.ctx, s.lc, bad, name, nil)
		s.fails(err, nil, "cannot own a table")
	}
	longest, err := table.Open(s.ctx, s.lc, addr("254.65534"), strings.Repeat("n", table.MaxName), nil)
	s.ok(err)
	s.ok(longest.Close())
}
