package midplanetest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var from, to = midplane.MustParseAddr("1.1.1"), midplane.MustParseAddr("1.2.1")

// A link is a connection between the two nodes of a chassis.
type link struct {
	*testing.T
	chassis *midplanetest.Chassis
	ctx     context.Context
	node    *midplane.Node // that receives
	conn    *midplane.Sender
	svc     *midplane.Receiver
}

func newLink(t *testing.T) *link {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	l := &link{T: t, chassis: midplanetest.New(), ctx: ctx}
	t.Cleanup(func() {
		cancel()
		l.ok(l.chassis.Close())
	})
	sender, err := l.chassis.Open(midplane.Config{Addr: from})
	l.ok(err)
	l.conn, err = sender.Connect(to, "test")
	l.ok(err)
	l.openReceiver()
	l.send("first")
	l.expect("first")
	l.ok(l.conn.Flush(ctx))
	return l
}

func (l *link) ok(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l *link) openReceiver() {
	var err error
	l.node, err = l.chassis.Open(midplane.Config{Addr: to})
	l.ok(err)
	l.svc, err = l.node.Listen("test")
	l.ok(err)
}

func (l *link) send(text string) { l.ok(l.conn.Send(l.ctx, []byte(text))) }

// expect consumes a message, and returns it with no copy made.
func (l *link) expect(text string) (m midplane.Message) {
	l.Helper()
	var err error
	for m, err = range l.svc.Messages(l.ctx) {
		if err != nil || string(m.Data) != text {
			l.Fatalf("got %q and %v, want %q", m.Data, err, text)
		}
		if err := l.svc.Ack(m); err != nil {
			l.Fatal(err)
		}
		break
	}
	return m
}

func (l *link) expectNoProgress(call func(context.Context) error) {
	l.Helper()
	ctx, cancel := context.WithTimeout(l.ctx, 100*time.Millisecond)
	defer cancel()
	if err := call(ctx); !errors.Is(err, context.DeadlineExceeded) {
		l.Fatalf("got %v through a blocked network", err)
	}
}

func (l *link) receive(ctx context.Context) error {
	_, err := l.svc.Receive(ctx, make([]midplane.Message, 1))
	return err
}

func TestAConsumedMessageIsPoisoned(t *testing.T) {
	l := newLink(t)
	l.send("keep")
	if kept := l.expect("keep").Data; string(kept) != "\xdd\xdd\xdd\xdd" {
		t.Errorf("the bytes are still %q", kept)
	}
}

func TestFaultsAreFeltAndRepaired(t *testing.T) {
	for name, c := range map[string]struct {
		faults  midplanetest.Faults
		counter string
	}{
		"loss":        {midplanetest.Faults{Loss: 0.2}, "naks_sent"},
		"duplication": {midplanetest.Faults{Duplication: 0.5}, "dropped_duplicate"},
		"reordering":  {midplanetest.Faults{Reordering: 0.3, Jitter: 5 * time.Millisecond}, "naks_sent"},
		"corruption":  {midplanetest.Faults{Corruption: 0.2}, "dropped_forged"},
	} {
		t.Run(name, func(t *testing.T) {
			l := newLink(t)
			l.chassis.SetFaults(c.faults)
			const count = 200
			for i := range count {
				l.send(fmt.Sprintf("%1000d", i))
			}
			for i := range count {
				l.expect(fmt.Sprintf("%1000d", i))
			}
			if status, err := l.node.Status(); err != nil || status.Transport != "memory" || status.Counters[c.counter] == 0 {
				t.Errorf("got %+v and %v", status, err)
			}
		})
	}
}

func TestNoFrameBeatsTheDelay(t *testing.T) {
	const delay = 50 * time.Millisecond
	l := newLink(t)
	l.chassis.SetFaults(midplanetest.Faults{Delay: delay})
	start := time.Now()
	l.send("late")
	if l.expect("late"); time.Since(start) < delay {
		t.Errorf("it came after %v", time.Since(start))
	}
}

func TestABlockIsOneWay(t *testing.T) {
	l := newLink(t)
	l.chassis.Block(to, from)
	l.send("heard")
	l.expect("heard")
	l.expectNoProgress(l.conn.Flush)
	l.chassis.Heal()
	l.ok(l.conn.Flush(l.ctx))
}

func TestHealUndoesAPartitionOrACut(t *testing.T) {
	l := newLink(t)
	for _, fault := range []func(){
		func() { l.chassis.Partition([]midplane.Addr{to}, []midplane.Addr{from}) },
		func() { l.chassis.Cut(from) },
	} {
		fault()
		l.send("held up")
		l.expectNoProgress(l.receive)
		l.chassis.Heal()
		l.expect("held up")
	}
}

func TestACrashedAddressOpensAgain(t *testing.T) {
	l := newLink(t)
	l.send("in hand")
	l.ok(l.receive(l.ctx))
	l.chassis.Crash(to)
	l.openReceiver()
	if m := l.expect("in hand"); !m.Repeat {
		t.Error("the message came again with no flag")
	}
}

// What a crash loses is no failure of the test that asked for it.
func TestCloseIgnoresWhatACrashedNodeLost(t *testing.T) {
	l := newLink(t)
	l.send("never consumed")
	l.chassis.Crash(from)
	l.ok(l.chassis.Close())
}
