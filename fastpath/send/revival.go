package send

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A stream belongs to its application, and may have a life in each of several daemons.
// The application keeps the unsettled messages, and the stream keeps a checkpoint beside
// them. The next daemon sends those messages again in frames of its own, under the same
// origin and ids. To a receiver that is one more session, which skips what it has had.
type lineage struct {
	origin      wire.Origin // zero if it has only this life
	checkpoints *control.Checkpoints
	inherited   uint64 // messages below it may have been sent in an earlier life
	// A stream whose daemon is stopping says nothing more, or its receivers would forget it.
	dormantUntil time.Duration
	superseded   bool
	// Until graceUntil, a listener that is missing may be on its way to a new daemon.
	graceUntil time.Duration
}

// OpenDurable is OpenSender for a stream that keeps checkpoints. Unless from is nil, it
// goes on from an earlier life, and from may be anything.
func (side *Side) OpenDurable(spec control.SenderSpec, queue ring.Reader, notify func(), checkpoints *control.Checkpoints, from *control.Revival) (*Sender, error) {
	if err := side.makeWayFor(from); err != nil {
		return nil, err
	}
	s, err := side.newSender(spec, queue, notify)
	if err != nil {
		return nil, err
	}
	s.origin, s.checkpoints = wire.Origin{Sender: side.Self.Incarnation.Tag(), Lane: s.lane}, checkpoints
	if from == nil {
		s.bindToRole()
	} else {
		s.origin, s.inherited, s.framer.nextID, s.settled = from.Origin, from.End, from.First, from.First
		s.graceUntil = side.Now + side.Grace()
		s.owner.revive(from)
		s.rebind(from.Authority)
	}
	s.publish()
	return s, nil
}

// makeWayFor checks a revival, and silences its last life if that is here.
func (side *Side) makeWayFor(from *control.Revival) error {
	switch {
	case from == nil:
		return nil
	case from.First == 0 || from.First > from.End || from.End >= 1<<62 || len(from.Members) > control.MaxMembers:
		return errors.New("midplane: the stream's checkpoint is malformed")
	}
	for _, s := range side.senders {
		if s.origin != from.Origin || s.superseded {
			continue
		}
		if !s.dormant() {
			return fmt.Errorf("%w: it took the sender for dead", control.ErrDaemonRestarted)
		}
		s.superseded = true
	}
	return nil
}

// Suspend is Release for a daemon that is stopping. The application takes the stream
// on to the next, if it can.
func (s *Sender) Suspend() {
	if s.checkpoints == nil || s.unable() != 0 || s.retired() || s.phase == ended {
		s.Release()
		return
	}
	if s.phase == closing {
		s.replay.to.closing--
	}
	s.life, s.dormantUntil = life{}, s.side.Now+control.Linger*s.side.LinkTolerance
	s.letGo(0)
	s.wake()
}

// unable returns a receiver that could not follow the stream to its next life, if any.
func (s *Sender) unable() wire.Addr {
	for _, m := range s.members {
		if m.knows != nil && !m.knows.Gone && !m.knows.Can(wire.CanRevive) {
			return m.addr
		}
	}
	return 0
}

func (s *Sender) dormant() bool { return s.dormantUntil != 0 }

// sleep ends a dormant stream whose node has not stopped after all.
func (s *Sender) sleep() {
	if s.reached(s.dormantUntil) {
		s.died = true
		s.end(control.ErrDaemonRestarted)
	}
}

// save must come before anything is sent, or shown as settled, that relies on what it saves.
func (s *Sender) save() {
	if s.checkpoints != nil {
		point := control.Checkpoint{Origin: s.origin, Authority: s.authority, Deposed: errors.Is(s.err, control.ErrNotActive), Unable: s.unable()}
		s.owner.checkpoint(&point)
		s.checkpoints.Save(point, s.owner.standings)
	}
}

func (l *loss) standing(addr wire.Addr, end uint64) control.Standing {
	return control.Standing{Addr: addr, Lost: l.upTo(end), Reason: l.reason}
}

// inherit takes up a loss that an earlier life has counted.
func (l *loss) inherit(from control.Standing, first uint64) {
	*l = loss{lost: from.Lost, reason: from.Reason, talliedTo: from.Lost.End, stoppedAt: first}
}

func (t *target) checkpoint(*control.Checkpoint) {}

func (t *target) standings(all []control.Standing) []control.Standing {
	return append(all, t.loss.standing(t.spec.Target, t.framer.nextID))
}

func (t *target) revive(from *control.Revival) {
	for _, standing := range from.Members {
		t.loss.inherit(standing, from.First)
	}
}

func (c *connection) checkpoint(point *control.Checkpoint) {
	point.Epoch, point.Prior, point.Gap = c.epoch, c.prior, c.gap
}

func (c *connection) revive(from *control.Revival) {
	c.target.revive(from)
	c.epoch, c.prior, c.gap, c.sentID = from.Epoch, from.Prior, from.Gap, from.End
}

func (g *group) checkpoint(point *control.Checkpoint) { point.Resumed = g.resumption.Latest() }

func (g *group) standings(all []control.Standing) []control.Standing {
	for _, m := range g.members {
		standing := m.loss.standing(m.addr, g.framer.nextID)
		standing.Kept, standing.Subscribers = m.session == joined || m.membership == returning, m.subscribers
		if standing.Due = m.membership != awaited && m.required(); len(all) < control.MaxMembers && (standing.Kept || standing.Due || !standing.Lost.Empty()) {
			all = append(all, standing)
		}
	}
	return all
}

// revive keeps the messages for those that they were kept for, until they have had
// time to join again.
func (g *group) revive(from *control.Revival) {
	g.resumption.Adopt(from.Resumed)
	g.state |= control.StateOpen
	for _, standing := range slices.DeleteFunc(slices.Clone(from.Members), func(s control.Standing) bool { return !s.Addr.IsProcessor() }) {
		m := g.member(g, standing.Addr)
		m.byDirectory = g.spec.Open
		if m.loss.inherit(standing, from.First); standing.Due {
			m.membership = admitted
		}
		if standing.Kept && m.named() {
			m.consumed, m.subscribers, m.limit, m.arrived = from.First, standing.Subscribers, g.sent, g.sent
			g.expect(m)
		}
	}
	g.dismissUnnamed()
}
