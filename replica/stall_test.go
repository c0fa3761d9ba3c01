package replica

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

// A tally counts messages. Its Apply and Restore wait at a gate.
type tally struct {
	gate            sync.RWMutex
	applyTime       time.Duration
	restoreErr      error
	count, restores atomic.Uint64
	protected       atomic.Bool
}

func (t *tally) Handle(m midplane.Message, record []byte) ([]byte, error) {
	t.count.Add(1)
	return append(record, m.Data...), nil
}

func (t *tally) Apply([]byte) error {
	t.gate.RLock()
	defer t.gate.RUnlock()
	time.Sleep(t.applyTime)
	t.count.Add(1)
	return nil
}

func (t *tally) Snapshot(w io.Writer) error { return binary.Write(w, binary.BigEndian, t.count.Load()) }

func (t *tally) Restore(r io.Reader) error {
	first := t.restores.Add(1) == 1
	t.gate.RLock()
	defer t.gate.RUnlock()
	if first && t.restoreErr != nil {
		return t.restoreErr
	}
	var count uint64
	defer func() { t.count.Store(count) }()
	return binary.Read(r, binary.BigEndian, &count)
}

func (t *tally) Protected(protected bool) {
	t.protected.Store(protected)
}

func (*tally) Recover(error) error       { return nil }
func (*tally) Missed(*midplane.GapError) {}

// A pair runs a tally on two mates. The active is its own client.
type pair struct {
	*testing.T
	ctx             context.Context
	limits          limits
	nodes           [2]*midplane.Node
	active, standby tally
	client          *midplane.Sender
}

func newPair(t *testing.T, limits limits) *pair {
	limits.lease = 200 * time.Millisecond
	chassis := midplanetest.New()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(func() { cancel(); _ = chassis.Close() })
	p := &pair{T: t, ctx: ctx, limits: limits}
	var err error
	for i, addr := range []string{"1.1.1", "1.1.2"} {
		p.nodes[i], err = chassis.Open(midplane.Config{Addr: midplane.MustParseAddr(addr), ExternalArbiter: true})
		p.ok(err)
	}
	p.ok(p.nodes[0].SetRole(midplane.Active))
	p.until("the mates are linked", func() bool {
		peers, _ := p.nodes[0].Peers()
		return len(peers) > 0 && peers[0].Up
	})
	p.client, err = p.nodes[0].Connect(midplane.MustParseAddr("1.1"), "tally")
	p.ok(err)
	return p
}

func (p *pair) start() <-chan error {
	ended := make(chan error, 2)
	for i, service := range []*tally{&p.active, &p.standby} {
		go func() { ended <- run(p.ctx, p.nodes[i], "tally", service, p.limits) }()
	}
	return ended
}

func (p *pair) ok(err error) {
	p.Helper()
	if err != nil {
		p.Fatal(err)
	}
}

func (p *pair) until(what string, condition func() bool) {
	p.Helper()
	for !condition() {
		if sleep(p.ctx, time.Millisecond) != nil {
			p.Fatal("gave up waiting until", what)
		}
	}
}

// consume returns once the active has consumed that many messages of 1,000 bytes.
func (p *pair) consume(count int) (err error) {
	for range count {
		err = errors.Join(err, p.client.Send(p.ctx, make([]byte, 1000)))
	}
	return errors.Join(err, p.client.Flush(p.ctx))
}

func (p *pair) stall() (release func()) {
	p.standby.gate.Lock()
	release = sync.OnceFunc(p.standby.gate.Unlock)
	p.Cleanup(release)
	return release
}

func (p *pair) caughtUp(restores uint64) {
	p.Helper()
	p.until("it is protected", p.active.protected.Load)
	if p.standby.count.Load() != p.active.count.Load() || p.standby.restores.Load() != restores {
		p.Fatalf("the standby has %d of %d, after %d snapshots", p.standby.count.Load(), p.active.count.Load(), p.standby.restores.Load())
	}
}

func TestAStalledStandbyIsLeftBehindAndCatchesUpWithoutASnapshot(t *testing.T) {
	t.Parallel()
	p := newPair(t, limits{stall: 200 * time.Millisecond, backlog: 64 << 20})
	p.start()
	p.caughtUp(1)
	release := p.stall()
	p.ok(p.consume(3000)) // more than the feed's queue holds
	if p.active.protected.Load() {
		t.Fatal("the active counts as protected, though it consumes alone")
	}
	release()
	p.caughtUp(1)
}

func TestAStandbyThatKeepsStallingStaysOutForLongerEachTime(t *testing.T) {
	t.Parallel()
	l := &leader{replica: &replica{began: time.Now(), limits: limits{stall: time.Hour}}}
	for _, want := range []time.Duration{0, 1, 3, 7, 15, 31, 63, 63} {
		if l.strike(); l.benchedUntil/time.Hour != want {
			t.Errorf("it is out for %v, want %d hours", l.benchedUntil, want)
		}
	}

	const stall = time.Second
	p := newPair(t, limits{stall: stall, backlog: 64 << 20})
	p.start()
	var began time.Time
	for range 2 {
		p.caughtUp(1)
		release := p.stall()
		began = time.Now()
		p.ok(p.consume(1))
		release()
	}
	if p.caughtUp(1); time.Since(began) < 2*stall {
		t.Errorf("it is back in lockstep %v after its second stall began", time.Since(began))
	}
}

func TestAFullBacklogCostsAStalledStandbyOneMoreSnapshot(t *testing.T) {
	t.Parallel()
	p := newPair(t, limits{stall: 200 * time.Millisecond, backlog: 100_000})
	release := p.stall()
	p.start()
	p.until("it restores", func() bool { return p.standby.restores.Load() == 1 })
	p.ok(p.consume(3000))
	release()
	p.caughtUp(2)
}

func TestASlowStandbyCatchesUpUnderAnyLoad(t *testing.T) {
	t.Parallel()
	p := newPair(t, limits{stall: 2 * time.Second, backlog: 1 << 30})
	p.standby.applyTime = 100 * time.Microsecond
	release := p.stall()
	p.start()
	p.until("it restores", func() bool { return p.standby.restores.Load() == 1 })
	p.ok(p.consume(200))
	release()
	for !p.active.protected.Load() {
		if p.ok(p.consume(10)); p.active.count.Load() > p.standby.count.Load()+20_000 {
			t.Fatal("the standby falls ever further behind")
		}
	}
	p.caughtUp(1)
}

func TestAnErrorOfTheServiceEndsRunThoughTheRoleHasChanged(t *testing.T) {
	t.Parallel()
	p := newPair(t, limits{stall: time.Hour, backlog: 64 << 20})
	p.standby.restoreErr = errors.New("half restored")
	release := p.stall()
	ended := p.start()
	p.until("it restores", func() bool { return p.standby.restores.Load() == 1 })
	p.ok(p.nodes[1].SetRole(midplane.Active))
	time.Sleep(100 * time.Millisecond) // for the replica to notice
	release()
	if err := <-ended; !errors.Is(err, p.standby.restoreErr) {
		t.Errorf("got %v", err)
	}
}
