package acceptance

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"iter"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var restarts = flag.Int("restarts", 6, "how many times to restart a sending card's daemon")

// A sink takes the messages of one source, and refuses any but the next.
type sink struct {
	name          string
	last, repeats atomic.Uint64
}

func (k *sink) Apply(message []byte) error {
	if id := k.last.Add(1); !bytes.Equal(message, numbered(id)) {
		return fmt.Errorf("message %d is another, or altered", id)
	}
	return nil
}

// drain has a sink take one stream. Only a receiver whose own daemon restarts may see
// a message again, and it must be told so.
func (s *shelf) drain(name string, receiver *midplane.Receiver, restarting bool) *sink {
	k := &sink{name: name}
	s.spawn(name, func() error {
		var stream uint64
		for m, err := range receiver.Messages(s.ctx) {
			switch last := k.last.Load(); {
			case err != nil:
			case last > 0 && (m.Stream != stream || m.NewSender):
				err = fmt.Errorf("message %d is of a new stream", m.ID)
			case m.ID <= last && m.Repeat && restarting:
				k.repeats.Add(1)
			case m.ID != last+1:
				err = fmt.Errorf("message %d follows %d", m.ID, last)
			default:
				stream, err = m.Stream, k.Apply(m.Data)
			}
			if err == nil && m.Request {
				err = receiver.Reply(s.ctx, m, digest(m.Data), nil)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	return k
}

// A mirrored is a table that is a sink, and its publisher's state.
type mirrored struct {
	sink
	synced atomic.Bool
	fail   func(error)

	lock sync.Mutex
	sent uint64
}

func (m *mirrored) Synced(uint64) { m.synced.Store(true) }

func (m *mirrored) Reset() {
	if m.last.Store(0); m.synced.Load() {
		m.fail(fmt.Errorf("%s needs a second snapshot", m.name))
	}
}

func (m *mirrored) capture() iter.Seq[[]byte] {
	last := m.sent
	return func(yield func([]byte) bool) {
		for id := range last {
			if !yield(numbered(id + 1)) {
				return
			}
		}
	}
}

func (s *shelf) mirror(name string, from, to *midplane.Node) (*source, *sink) {
	table := &mirrored{name: name, fail: s.fail}
	s.spawn(name, func() error { return to.Mirror(s.ctx, name, table) })
	group := must(from.NewGroup(name, []midplane.Addr{to.Addr()}, patient, midplane.WithSnapshots(midplane.SnapshotSource{Lock: &table.lock, Capture: table.capture})))
	s.until(name+" to be synced", table.synced.Load)
	return s.pump(name, group.Sender, func(ctx context.Context, message []byte) error {
		table.lock.Lock()
		defer table.lock.Unlock()
		table.sent++
		return group.Send(ctx, message)
	}), &table.sink
}

var patient = midplane.WithStallTime(rig.Patience)

// traffic is each source, and its sinks.
type traffic map[*source][]*sink

// surround starts every kind of traffic from a node, and multicasts to it.
func (s *shelf) surround(home, left, right *midplane.Node) traffic {
	all := traffic{}
	multicast := func(name string, group *midplane.Group, from *midplane.Node, members ...*midplane.Node) {
		var sinks []*sink
		for _, member := range members {
			sinks = append(sinks, s.drain(fmt.Sprint(name, " at ", member.Addr()), must(member.Subscribe(name)), member == home))
		}
		s.until("the subscribers of "+name, func() bool { return len(must(from.Names(s.ctx, name)).Names) == len(members) })
		all[s.pump(name, group.Sender, group.Send)] = sinks
	}
	multicast("named", must(home.NewGroup("named", []midplane.Addr{left.Addr(), right.Addr()}, patient)), home, left, right)
	multicast("open", must(home.Publish(s.ctx, "open", patient)), home, home, left, right)
	multicast("inward", must(left.NewGroup("inward", []midplane.Addr{home.Addr(), right.Addr()}, patient)), left, home, right)

	conn, calls := must(home.Connect(left.Addr().Node(), "connection")), must(home.Connect(right.Addr(), "calls"))
	all[s.pump("connection", conn, conn.Send)] = []*sink{s.drain("the listener", must(left.Listen("connection")), false)}
	all[s.pump("calls", calls, calling(calls))] = []*sink{s.drain("the server", must(right.Listen("calls")), false)}

	for name, ends := range map[string][2]*midplane.Node{"the mirror at home": {right, home}, "the mirror away": {home, right}} {
		from, to := s.mirror(name, ends[0], ends[1])
		all[from] = []*sink{to}
	}
	return all
}

// flows waits until each sink has had a message that is yet to be sent.
func (s *shelf) flows(all traffic) {
	s.T.Helper()
	sent := map[*source]uint64{}
	for from := range all {
		sent[from] = from.sent.Load()
	}
	for from, sinks := range all {
		for _, k := range sinks {
			s.until("progress of "+k.name, func() bool { return k.last.Load() > sent[from]+1 })
		}
	}
}

func TestRestartsOfASendersDaemonLoseAndRepeatNothing(t *testing.T) {
	s := newShelf(t, 3)
	s.start(s.cards...)
	home := s.cards[0]
	all := s.surround(s.dial(home), s.dial(s.cards[1]), s.dial(s.cards[2]))
	s.Do("fault", s.cards[1], "loss", "1%") // so that a restart finds the members at different messages
	s.flows(all)
	for round := range *restarts {
		// Every third comes at any moment of the recovery from the last.
		time.Sleep(rand.N(50 * time.Millisecond))
		s.daemons[home].Signal([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM}[round%2]).Wait()
		if s.start(home); round%3 == 1 {
			s.daemons[home].AwaitComplaint("msg=ready")
		} else {
			s.flows(all)
		}
	}
	s.flows(all)
	for from, sinks := range all {
		sent := s.stop(from)
		for _, k := range sinks {
			if k.last.Load() != sent {
				t.Errorf("%s has %d of the %d messages that were flushed", k.name, k.last.Load(), sent)
			}
			t.Logf("%s: %d messages, and %d flagged repeats", k.name, sent, k.repeats.Load())
		}
	}
	rig.Must(t, context.Cause(s.ctx))
}
