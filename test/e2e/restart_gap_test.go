package e2e

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// A restartRig is a publisher's card, and a subscriber through another's daemon.
type restartRig struct {
	*rig
	publisher *midplane.Node
	daemon    *daemon
	sub       *midplane.Receiver
}

func newRestartRig(t *testing.T) *restartRig {
	r := daemonRig(t)
	a, b := r.twoCards()
	d := r.share(b)
	return &restartRig{r, a, d, r.subscribe(r.client(d))}
}

// publish opens a group, and returns once the subscriber's daemon has those messages.
func (r *restartRig) publish(count uint64) *midplane.Group {
	r.Helper()
	group := r.group(r.publisher, nil)
	r.ok(group.Add(r.ctx, addr("1.2.1")))
	r.sendIDs(group.Sender, 1, int(count))
	r.until("the messages have arrived", func() bool { return memberOf(group.Sender, "1.2.1").Received == count })
	return group
}

// awaitDropped waits until the group has given up on the return of the card 1.2.1.
func (r *rig) awaitDropped(group *midplane.Group) {
	r.Helper()
	r.until("the member is dropped", func() bool {
		m := memberOf(group.Sender, "1.2.1")
		return !m.Joined && !m.Returning
	})
}

// restartWithout restarts the daemon too late. Meanwhile the group sends one more message, and ends.
func (r *restartRig) restartWithout(group *midplane.Group) {
	r.Helper()
	r.kill(r.daemon)
	r.ok(group.Send(r.ctx, nil))
	r.awaitDropped(group)
	r.fails(group.Close(), midplane.ErrLost)
	r.daemon = r.revive(r.daemon)
}

// read expects those messages next, and consumes them.
func (r *restartRig) read(first, last uint64) {
	r.Helper()
	for id := first; id <= last; id++ {
		m, err := nextOf(r.ctx, r.sub)
		if r.ok(err); m.ID != id {
			r.Fatalf("got message %d, want %d", m.ID, id)
		}
	}
}

func (r *restartRig) nextGap() *midplane.GapError {
	r.Helper()
	m, err := nextOf(r.ctx, r.sub)
	gap, ok := errors.AsType[*midplane.GapError](err)
	if !ok || gap.From != r.publisher.Addr() || gap.JoinedLate() {
		r.Fatalf("got message %d and %v, want a gap that is a loss", m.ID, err)
	}
	return gap
}

// isRestOf reports whether a gap is all that followed a message. It is exact only if the
// sender's last word was in time for the next daemon.
func isRestOf(gap *midplane.GapError, read, sent uint64) bool {
	return gap.First == read+1 && (gap.OpenEnded() || gap.Last == sent)
}

func TestASubscriberIsToldOfAnEndThatItsDaemonMissed(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ sent, read uint64 }{
		"all read": {100, 100}, "in the middle of a frame": {100, 97}, "none read": {100, 0},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRestartRig(t)
			group := r.publish(c.sent)
			r.read(1, c.read)
			r.restartWithout(group)
			gap := r.nextGap() // with no message to follow
			if r.fails(gap, nil, "daemon restarted"); !isRestOf(gap, c.read, c.sent+1) {
				t.Errorf("got %+v", *gap)
			}
			r.publish(1)
			r.read(1, 1)
		})
	}
}

func TestASubscriberThatHasOnlyJoinedIsToldToo(t *testing.T) {
	r := newRestartRig(t)
	group := r.group(r.publisher, nil)
	r.transfer(group.Sender, 1, 5)
	r.ok(group.Add(r.ctx, addr("1.2.1")))
	r.gap(r.sub, 1, 5)
	r.restartWithout(group)
	if gap := r.nextGap(); !isRestOf(gap, 5, 6) {
		t.Errorf("got %v", gap)
	}
}

func TestTheGapsOfEachDaemonComeBeforeTheNextStream(t *testing.T) {
	r := newRestartRig(t)
	group := r.publish(5)
	r.read(1, 5)
	r.restartWithout(group)
	r.restartWithout(r.publish(3)) // in an inbox that the application never looks at
	r.publish(1)
	if one, other := r.nextGap(), r.nextGap(); min(one.First, other.First) != 1 || max(one.First, other.First) != 6 || one.Stream == other.Stream {
		t.Errorf("got %v and %v", one, other)
	}
	r.read(1, 1)
}

func TestARestartMakesNoGapInAStreamThatHadEnded(t *testing.T) {
	r := newRestartRig(t)
	for range 2 { // the application has looked past the first end, and not the second
		group := r.publish(5)
		r.read(1, 5)
		r.ok(group.Close())
		r.until("the daemon has heard the end", func() bool {
			streams, err := r.daemon.Streams()
			return err == nil && len(streams) == 0
		})
	}
	r.kill(r.daemon)
	r.revive(r.daemon)
	r.publish(1)
	r.read(1, 1)
}

func TestAStreamThatOutlivesARestartHasOneExactGap(t *testing.T) {
	r := newRestartRig(t)
	group := r.publish(5)
	r.read(1, 5)
	r.kill(r.daemon)
	r.sendIDs(group.Sender, 6, 8)
	r.awaitDropped(group)
	r.revive(r.daemon)
	r.until("the member is back", func() bool { return memberOf(group.Sender, "1.2.1").Joined })
	r.sendIDs(group.Sender, 9, 9)
	if gap := r.nextGap(); gap.First != 6 || gap.Last != 8 {
		t.Errorf("got %v", gap)
	}
	r.read(9, 9)
}

// The notices by which a client follows its streams are nothing to consume.
func TestASubscriberWithNothingToReadIsNotStalled(t *testing.T) {
	r := newRestartRig(t)
	const stall = 50 * time.Millisecond
	busy := r.subscribe(r.daemon.Node)
	r.answer(busy, anyMessage)
	idle := r.group(r.publisher, nil, midplane.WithStallTime(stall))
	r.ok(idle.Add(r.ctx, addr("1.2.1")))
	r.ok(idle.Flush(r.ctx))
	time.Sleep(10 * stall)
	for _, node := range []*midplane.Node{r.publisher, r.daemon.Node} {
		for _, e := range r.events(node, inspect.MemberDropped) {
			if strings.Contains(e.Reason, "stall") {
				t.Errorf("%v reports %+v", node.Addr(), e)
			}
		}
	}
	r.ok(idle.Close())
}
