package sim

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// A pair, and lone cards on either side of it.
const (
	rp1   wire.Addr = 1<<24 | 1<<8 | 1
	rp2   wire.Addr = 1<<24 | 1<<8 | 2
	rp    wire.Addr = 1<<24 | 1<<8 | 3
	lineA wire.Addr = 1<<24 | 2<<8 | 1
	lineB wire.Addr = 1<<24 | 3<<8 | 1
	lineC wire.Addr = 1<<24 | 4<<8 | 1
)

const (
	ms    = time.Millisecond
	delay = 20 * time.Microsecond
	mtu   = 1500
	// full is the size of a message that fills a frame.
	full = mtu - wire.DataOverhead - wire.PrefixSize
)

// lines returns the addresses of that many lone cards, from lineA on.
func lines(count int) (addrs []wire.Addr) {
	for i := range wire.Addr(count) {
		addrs = append(addrs, lineA+i<<8)
	}
	return addrs
}

// A scene is a scripted chassis with default settings. The checkers watch it too.
type scene struct {
	*Chassis
	t *testing.T
	// frames holds all but the probes that were sent since the last forget.
	frames []*Frame
}

// stage returns a scene with no cards yet.
func stage(t *testing.T, settings control.Settings) *scene {
	settings.Keys, settings.SharedFrames = []wire.Key{{1}}, cmp.Or(settings.SharedFrames, 256)
	s := &scene{Chassis: New(Config{Seed: 1, Settings: settings, Planes: 1, Streams: 16, Fill: 256}), t: t}
	s.SetFaults(memnet.Faults{Delay: delay})
	s.Watch = func(_ *Card, _ int, frame []byte) {
		if f := Decode(frame, s.now); f.Kind != wire.KindProbe {
			s.frames = append(s.frames, f)
		}
	}
	t.Cleanup(s.Close)
	return s
}

func newScene(t *testing.T, addrs ...wire.Addr) *scene {
	return stage(t, control.Settings{}).boot(addrs...)
}

// boot starts cards, and waits for their roles. With an arbiter, side 1 is active.
func (s *scene) boot(addrs ...wire.Addr) *scene {
	s.t.Helper()
	for _, addr := range addrs {
		s.Boot(addr, mtu)
	}
	if s.Settings.ExternalArbiter {
		s.run(200 * ms)
		for _, addr := range addrs {
			if addr.Side() == 1 {
				s.Card(addr).SetRole(wire.Active)
			}
		}
	}
	s.await(5*time.Second, s.RolesSettled)
	s.run(ms)
	s.forget()
	return s
}

func (s *scene) forget() { s.frames = nil }

func (s *scene) run(d time.Duration) {
	s.t.Helper()
	s.Run(d)
	s.expect(s.Err() == nil, "%v", s.Err())
}

func (s *scene) await(limit time.Duration, unmet func() error) {
	s.t.Helper()
	s.Await(limit, unmet)
	s.expect(s.Err() == nil, "%v", s.Err())
}

func (s *scene) expect(ok bool, format string, args ...any) {
	s.t.Helper()
	if !ok {
		s.t.Fatalf(format, args...)
	}
}

func equal[T comparable](s *scene, what string, got, want T) {
	s.t.Helper()
	s.expect(got == want, "%s: got %v, want %v", what, got, want)
}

// An app is a subscriber, and all that it was shown.
type app struct {
	*Subscriber
	items []Item
}

func (s *scene) app(addr wire.Addr, name string, group bool) *app {
	a := &app{Subscriber: s.Card(addr).Subscribe(name, group)}
	a.Shown = func(item Item) { a.items = append(a.items, item) }
	return a
}

func (s *scene) listen(addr wire.Addr) *app { return s.app(addr, "service", false) }

func (a *app) count(chosen func(Item) bool) (n int) {
	for _, item := range a.items {
		if chosen(item) {
			n++
		}
	}
	return n
}

func (a *app) gaps() int    { return a.count(func(i Item) bool { return i.Form == control.Gap }) }
func (a *app) repeats() int { return a.count(func(i Item) bool { return i.Repeat() }) }

func spec(kind inspect.StreamKind, target wire.Addr) control.SenderSpec {
	spec := control.NewSenderSpec(kind, "service")
	spec.Target = target
	return spec
}

func (s *scene) connect(from, to wire.Addr) *Publisher {
	return s.Card(from).Publish(spec(inspect.Connection, to), 0)
}

func groupSpec(members ...wire.Addr) control.SenderSpec {
	spec := control.NewSenderSpec(inspect.Group, "group")
	spec.Members = members
	return spec
}

// group returns a group whose members have each had one message.
func (s *scene) group(from wire.Addr, spec control.SenderSpec) (*Publisher, []*app) {
	s.t.Helper()
	var apps []*app
	for _, addr := range spec.Members {
		apps = append(apps, s.app(addr, spec.Name, true))
	}
	p := s.Card(from).Publish(spec, 0)
	s.deliver(p, 1, 8)
	s.forget()
	return p, apps
}

// link returns a connection to the pair that has had one message, and the
// listeners on both its sides.
func (s *scene) link(from wire.Addr) (p *Publisher, on1, on2 *app) {
	s.t.Helper()
	on1, on2, p = s.listen(rp1), s.listen(rp2), s.connect(from, rp)
	s.deliver(p, 1, 8)
	s.forget()
	return p, on1, on2
}

// deliver sends messages, and waits until they are settled.
func (s *scene) deliver(p *Publisher, count, size int) {
	s.t.Helper()
	p.Send(count, size, 0)
	s.await(5*time.Second, p.Settled)
}

func (s *scene) switchOver(addr wire.Addr) error {
	s.t.Helper()
	return s.ended(s.Card(addr).Switchover())
}

// task returns a hook that has work at one stage only.
func task(at control.HookStage, takes time.Duration, err error) func(control.HookStage) (time.Duration, error) {
	return func(stage control.HookStage) (time.Duration, error) {
		if stage != at {
			return 0, nil
		}
		return takes, err
	}
}

func (s *scene) ended(outcome *Outcome) error {
	s.t.Helper()
	s.await(5*time.Second, func() error {
		if !outcome.Done {
			return fmt.Errorf("a switchover has not ended")
		}
		return s.RolesSettled()
	})
	s.run(ms)
	return outcome.Err
}

func (s *scene) events(addr wire.Addr, kind inspect.EventKind) []inspect.Event {
	return slices.DeleteFunc(slices.Clone(s.Card(addr).Events), func(e inspect.Event) bool { return e.Kind != kind })
}

func (s *scene) counter(addr wire.Addr, name string) uint64 {
	return s.Card(addr).Status().Counters[name]
}

// sent returns the frames of a kind from one processor.
func (s *scene) sent(kind wire.Kind, from wire.Addr) []*Frame {
	return slices.DeleteFunc(slices.Clone(s.frames), func(f *Frame) bool { return f.Kind != kind || f.Source != from })
}

// A sighting is a record, and the frame that it was in.
type sighting[R wire.Record] struct {
	*Frame
	record R
}

// seen returns the records of one type from one processor to another.
func seen[R wire.Record](s *scene, from, to wire.Addr) (found []sighting[R]) {
	for _, f := range s.sent(wire.KindControl, from) {
		for _, record := range f.Records {
			if r, ok := record.(R); ok && f.To == to {
				found = append(found, sighting[R]{f, r})
			}
		}
	}
	return found
}

func (s *scene) signals(kind wire.SignalKind, from, to wire.Addr) []sighting[*wire.Signal] {
	return slices.DeleteFunc(seen[*wire.Signal](s, from, to), func(x sighting[*wire.Signal]) bool { return x.record.Kind != kind })
}

func head[T any](s *scene, what string, items []T) T {
	s.t.Helper()
	s.expect(len(items) > 0, "no %s", what)
	return items[0]
}

func carries[R wire.Record](f *Frame) bool {
	return slices.ContainsFunc(f.Records, func(record wire.Record) bool {
		_, ok := record.(R)
		return ok
	})
}

func signals(f *Frame, kinds ...wire.SignalKind) bool {
	return slices.ContainsFunc(f.Records, func(record wire.Record) bool {
		signal, ok := record.(*wire.Signal)
		return ok && slices.Contains(kinds, signal.Kind)
	})
}

// loseData drops the nth data frame from now on, once, on its way to each victim.
func (s *scene) loseData(nth int, victims ...wire.Addr) {
	counts := map[wire.Addr]int{}
	s.Lose = func(f *Frame, to wire.Addr) bool {
		if f.Kind != wire.KindData || !slices.Contains(victims, to) {
			return false
		}
		counts[to]++
		return counts[to] == nth
	}
}
