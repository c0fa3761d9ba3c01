package table

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
)

func TestReadersHaveTheWholeTableOrAPrefix(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var reds diary
	early := s.follow(reds.apply, table.Prefix("red/"))
	w, _ := s.serve(s.rp)
	all := plain{"red/1": "a", "blue/1": "b", "": "", "\x00\xff": "\n\x00"}
	s.put(w, all)
	late := s.follow(nil)
	status := s.applied(w, 2)
	s.has(late, all)
	s.has(early, plain{"red/1": "a"})
	s.got(&reds, "red/1=a")
	if value, found := late.Get([]byte("blue/1")); !found || string(value) != "b" || late.Len() != len(all) || status.Writer.Entries != len(all) {
		t.Errorf("blue/1 is %q (found: %t), of %d entries; the writer has %d", value, found, late.Len(), status.Writer.Entries)
	}
}

func TestFollowAllHasEachCardsTable(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	first, _ := s.serve(s.lc)
	s.put(first, plain{"1.2/port": "up", "other": ""})
	got := make(chan string, 16)
	follower := s.start(func(ctx context.Context) error {
		return table.FollowAll(ctx, s.rp, name, func(of midplane.Addr, changes []table.Change) error {
			for _, c := range changes {
				got <- fmt.Sprintf("%v has %s %s", of, c.Key, c.Value)
			}
			return nil
		}, func(of midplane.Addr) []table.Option { return []table.Option{table.Prefix(of.String())} })
	})
	seen := []string{receive(s, got)}
	second, _ := s.serve(s.active("1.3.1"))
	s.put(second, plain{"other": "", "1.3/port": "down"})
	if seen = append(seen, receive(s, got)); !slices.Equal(seen, []string{"1.2 has 1.2/port up", "1.3 has 1.3/port down"}) {
		t.Errorf("got %q", seen)
	}
	s.until("both tables are listed", func() bool {
		ids, err := table.Tables(s.ctx, s.rp)
		return err == nil && fmt.Sprint(ids) == "[fib of 1.2 fib of 1.3]"
	})
	s.ok(follower.stop())
}

func TestResyncCostsWhatDiffers(t *testing.T) {
	t.Parallel()
	const size = 10_000
	s := newScene(t)
	w, _ := s.serve(s.rp)
	all := numbered(size, strings.Repeat("v", 200))
	s.list(w, all)
	sent := func() int {
		status, err := s.rp.Status()
		s.ok(err)
		return int(status.Counters["data_frames_sent"])
	}
	frames := func(differing int) int {
		holding, before := maps.Clone(all), sent()
		maps.Copy(holding, numbered(differing, "old"))
		var d diary
		reader := s.follow(d.apply, table.Holding(pairs(holding)))
		s.ok(errors.Join(reader.Wait(s.ctx), reader.Close()))
		if len(d.changes) != differing {
			t.Errorf("the function got %d changes, want %d", len(d.changes), differing)
		}
		return sent() - before
	}
	frames(0) // by now the group has sent the table
	none, few, more, whole := frames(0), frames(10), frames(100), frames(size)
	if none > whole/50 || few > whole/25 || more > whole/8 {
		t.Errorf("with 0, 10, 100 and all entries differing, a resync takes %d, %d, %d and %d frames", none, few, more, whole)
	}
}

func TestBlockedFunctionHoldsUpNobody(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, _ := s.serve(s.rp)
	var slow diary
	entered, release := make(chan struct{}), make(chan struct{})
	block := sync.OnceFunc(func() { close(entered); receive(s, release) })
	s.put(w, plain{"gone": "1"})
	blocked, other := s.follow(func(changes []table.Change) error { block(); return slow.apply(changes) }), s.follow(nil)
	receive(s, entered)
	for n := range 1000 {
		s.put(w, plain{"flaps": fmt.Sprint(n), fmt.Sprint(n): ""})
		s.ok(w.Delete(fmt.Append(nil, n)))
	}
	s.ok(w.Delete([]byte("gone")))
	s.put(w, plain{"last": "1"})
	for _, reader := range []*table.Reader{other, blocked} {
		s.until("each copy has the last write", func() bool { _, found := reader.Get([]byte("last")); return found && reader.Len() == 2 })
	}
	close(release)
	s.applied(w, 2)
	slices.Sort(slow.changes[1:]) // a resync may have made the deletion
	s.got(&slow, "gone=1", "-gone", "flaps=999", "last=1")
}

// freeze is a reader whose process takes nothing.
func (s *scene) freeze(node *midplane.Node) {
	_, err := node.Subscribe("table/fib/1.1")
	s.ok(err)
	_, err = node.Listen("table/fib/1.1/frozen")
	s.ok(err)
}

func (s *scene) awaitListed(at *midplane.Node, service string) {
	s.until(service+" is listed", func() bool {
		directory, err := at.Names(s.ctx, service)
		return err == nil && len(directory.Names) > 0
	})
}

func TestStoppedProcessHoldsUpNobody(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	s.freeze(s.lc)
	s.freeze(s.active("1.3.1"))
	s.awaitListed(s.rp, "table/fib/1.1/frozen")
	w, _ := s.serve(s.rp)
	reader := s.follow(nil)
	s.ok(reader.Wait(s.ctx))
	all := numbered(200, strings.Repeat("v", 32<<10)) // more than any queue holds
	s.put(w, all)
	s.until("the other reader has it all", func() bool { return reader.Len() == len(all) })
	s.has(reader, all)
}

func TestFailedCallLosesNoChange(t *testing.T) {
	t.Parallel()
	for says, fail := range map[string]func() error{
		"the hardware says no": func() error { return errHardware },
		"panic: out of range":  func() error { panic("out of range") },
	} {
		s := newScene(t)
		w, _ := s.serve(s.rp)
		var d diary
		mended, mend := context.WithCancel(s.ctx)
		s.follow(func(changes []table.Change) error {
			if mended.Err() == nil {
				return fail()
			}
			return d.apply(changes)
		})
		s.put(w, plain{"a": "1", "b": "2"})
		s.until("the failure can be seen", func() bool {
			status, err := table.Inspect(s.ctx, s.rp, table.ID{Name: name, Owner: owner}, tolerance)
			return err == nil && len(status.Readers) == 1 && strings.HasPrefix(status.Readers[0].Failure, says) && status.Readers[0].Lag > 0
		})
		if mend(); s.applied(w, 1).Readers[0].Failure != "" {
			t.Errorf("%q outlasts a call that has succeeded", says)
		}
		s.got(&d, "a=1", "b=2")
	}
}

func TestReaderIsStaleWithNoWriter(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	var d diary
	news := make(chan bool, 64)
	told := func(want bool) {
		for receive(s, news) != want {
			continue // a pause of the machine has made it stale for a moment
		}
	}
	reader := s.follow(d.apply, table.OnSync(func(synced bool) { news <- synced }))
	if reader.Synced() {
		t.Error("it is synced before there is a writer")
	}
	w, server := s.serve(s.rp)
	s.put(w, plain{"a": "1"})
	s.applied(w, 1)
	told(true)
	s.ok(server.stop())
	told(false)
	s.until("it says that it is stale", func() bool { return !reader.Synced() })
	s.has(reader, plain{"a": "1"})
	w, _ = s.serve(s.rp)
	s.list(w, plain{"a": "1"})
	told(true)
	if s.ok(reader.Close()); reader.Synced() {
		t.Error("it is synced after Close")
	}
	s.fails(reader.Wait(s.ctx), midplane.ErrClosed)
	s.got(&d, "a=1")
}

func TestReaderClosesWhileItIsFetching(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	mute, err := s.rp.Listen("table/fib/1.1")
	s.ok(err)
	reader := s.follow(nil)
	_, err = mute.Receive(s.ctx, make([]midplane.Message, 1))
	s.ok(err)
	closed := make(chan error)
	go func() { closed <- reader.Close() }()
	s.ok(receive(s, closed))
}

func TestRefusedDeletionsDoNotPileUp(t *testing.T) {
	t.Parallel()
	s := newScene(t)
	w, _ := s.serve(s.rp)
	s.follow(func(changes []table.Change) error {
		for i := range changes {
			changes[i].Refused = errHardware
		}
		return nil
	})
	const named = 4096
	s.list(w, numbered(2*named, ""))
	s.applied(w, 1)
	s.list(w, nil)
	if got := s.applied(w, 1).Readers[0].Refused; got == 0 || got > named {
		t.Errorf("it keeps %d refusals for an empty table", got)
	}
}

func TestSchemaTypesBothSides(t *testing.T) {
	t.Parallel()
	type route = table.Entry[netip.Prefix, []int]
	s := newScene(t)
	w, _ := s.serve(s.rp)
	routes := table.Schema[netip.Prefix, []int]{Key: table.Binary[netip.Prefix](), Value: table.JSON[[]int]()}
	kept, refused, gone := netip.MustParsePrefix("10.0.0.0/8"), netip.MustParsePrefix("::/0"), netip.MustParsePrefix("10.1.0.0/16")
	hardware := map[netip.Prefix][]int{}
	reader := s.follow(routes.Apply(func(entries []route) error {
		slices.SortFunc(entries, func(a, b route) int { return a.Key.Bits() - b.Key.Bits() })
		for i, e := range entries {
			switch {
			case e.Deleted:
				delete(hardware, e.Key)
			case e.Key == refused:
				entries[i].Refused = errHardware
			default:
				hardware[e.Key] = e.Value
			}
		}
		return nil
	}))
	s.ok(errors.Join(w.Put([]byte("odd"), nil), routes.Write(w, route{Key: kept, Value: []int{1, 2}}, route{Key: refused}), routes.Put(w, gone, nil)))
	undecodable := 0
	if got := s.applied(w, 1).Readers[0].Refused; got != 2 {
		t.Errorf("%d keys are refused, want the odd one and %v", got, refused)
	}
	for _, err := range routes.All(reader) {
		if err != nil {
			undecodable++
		}
	}
	s.ok(errors.Join(w.Delete([]byte("odd")), routes.Delete(w, gone)))
	key, _ := refused.MarshalBinary()
	if got := s.applied(w, 1).Readers[0].Refusals; len(got) != 1 || !slices.Equal(got[0].Key, key) || undecodable != 1 {
		t.Errorf("%q are still refused and %d were undecodable, want %v and one", got, undecodable, refused)
	}
	hops, found, err := routes.Get(reader, kept)
	s.ok(errors.Join(err, reader.Close()))
	if got := fmt.Sprint(hops, found, hardware); got != "[1 2] true map[10.0.0.0/8:[1 2]]" {
		t.Errorf("got %s", got)
	}
	unwritable := table.Schema[string, func()]{Key: table.Text(), Value: table.JSON[func()]()}
	s.fails(unwritable.Put(w, "key", nil), nil, "unsupported type")
}

// It runs alone, since it looks at every goroutine.
func TestNoGoroutineIsLeft(t *testing.T) {
	s := newScene(t)
	w, server := s.serve(s.rp)
	s.put(w, numbered(2000, "v"))
	reader := s.follow(new(diary).apply)
	s.applied(w, 1)
	for range 20 { // each at some point of its first resync
		s.ok(s.follow(nil).Close())
	}
	s.ok(errors.Join(reader.Close(), server.stop()))
	s.fails(w.Put(nil, nil), nil)
	stacks := make([]byte, 4<<20)
	s.until("package table has no goroutine", func() bool {
		return !strings.Contains(string(stacks[:runtime.Stack(stacks, true)]), "midplane/table.")
	})
}
