package sim

import (
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestNextLargeMessageIsTakenInWhileOneIsSent(t *testing.T) {
	s := stage(t, control.Settings{}).boot(lineA, lineB)
	p, apps := s.group(lineA, groupSpec(lineB))
	size := 8 * p.Spec.QueueBytes
	p.Send(2, size, 0)
	for int(p.card.Fast.Counters.DataFramesSent)*p.card.Fast.Self.MTU < size/2 {
		s.run(100 * time.Microsecond)
	}
	s.expect(p.backlog.Len() == 0, "halfway through the first, %d bytes of the second are written", p.offset)
	s.await(time.Second, p.Settled)
	s.expect(len(apps[0].items) == 3 && apps[0].gaps() == 0, "got %d items and %d gaps", len(apps[0].items), apps[0].gaps())
}

func TestABurstOfAnySizeFillsItsFrames(t *testing.T) {
	for _, size := range []int{64, 800, 1024, 1500, 3000} {
		s := stage(t, control.Settings{}).boot(lineA, lineB)
		p, _ := s.group(lineA, groupSpec(lineB))
		const bytes = 40 << 10 // within the first flight, so that no backlog helps
		p.Bursts = true
		p.Send(bytes/size, size, 0)
		s.await(time.Second, p.Settled)
		fewest := bytes / (p.card.Fast.Self.MTU - wire.DataOverhead)
		frames := int(p.card.Fast.Counters.DataFramesSent)
		s.expect(frames <= fewest*5/4, "messages of %d bytes took %d frames, where %d hold as much", size, frames, fewest)
	}
}

func TestGroupWithNoMemberDrainsMoreThanAFlight(t *testing.T) {
	s := newScene(t, rp1, rp2, lineA)
	tail, apps := s.group(rp1, groupSpec(lineA))
	apps[0].Stall(100 * ms) // the next stream queues behind this tail, and then gets no more kicks
	tail.Send(1, 8, 0)
	s.run(ms)
	s.expect(s.switchOver(rp1) == nil, "the switchover failed")
	spec := groupSpec()
	spec.QueueBytes = 512 << 10
	s.deliver(s.Card(rp2).Publish(spec, 0), 300, 1400)
}
