package sim

import (
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

func TestSecondPlaneRaisesNoDrops(t *testing.T) {
	s := &scene{Chassis: New(Config{Seed: 1, Settings: control.Settings{Keys: []wire.Key{{1}}}, Planes: 2, Streams: 16, Fill: 256}), t: t}
	t.Cleanup(s.Close)
	s.boot(rp1, rp2, lineA)
	p, _ := s.group(rp1, groupSpec(rp2, lineA))
	before := s.Card(lineA).Status().Counters
	s.deliver(p, 100, full)
	s.run(time.Second)
	for name, value := range s.Card(lineA).Status().Counters {
		if strings.HasPrefix(name, "dropped_") {
			equal(s, name, value, before[name])
		}
	}
	s.expect(s.counter(lineA, "second_copies") > 100, "%d second copies", s.counter(lineA, "second_copies"))
}

func TestUrgentStreamOvertakesFlowingBulk(t *testing.T) {
	const backlog = 20_000
	s := newScene(t, lineA, lineB)
	s.Watch = nil
	bulk, apps := s.group(lineA, groupSpec(lineB))
	s.listen(lineB)
	urgentSpec := spec(inspect.Connection, lineB)
	urgentSpec.Priority = wire.MaxPriority
	urgent := s.Card(lineA).Publish(urgentSpec, 0)
	s.deliver(urgent, 1, 8)
	bulk.Send(backlog, full, 0)
	s.run(500 * time.Microsecond)
	before := len(apps[0].items)
	s.deliver(urgent, 1, 8)
	passed := len(apps[0].items) - before
	s.expect(before > 1 && passed > 0 && before+passed < backlog/4, "%d bulk messages came before it was sent, and %d meanwhile", before, passed)
}
