package sim

import (
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// suffer lets a few kinds of fault strike, each many times. Runs that each lack
// most kinds reach further than runs that all have a little of everything.
func (r *run) suffer() {
	kinds := []func(){r.degrade, r.replay, r.rotateKeys, r.failPlane, r.changeMACs, r.churnNames}
	switch r.climate {
	case planned:
		kinds = append(kinds, r.pauseBriefly, r.switchOver, r.switchOver, r.switchAllOver)
	case steady:
		kinds = append(kinds, r.pauseBriefly, r.cutMates, r.restartStandby, r.restartApplication, r.stallApplication)
	case restarting:
		kinds = append(kinds, r.restartDaemon)
	case mortal: // it has faults of its own
	case rough:
		kinds = append(kinds, r.pause, r.cutOneWay, r.deafen, r.deafen, r.partition, r.pullCable, r.restart, r.restart, r.shutDown, r.arbitrate,
			r.restartApplication, r.stallApplication, r.switchOver, r.switchAllOver, r.upsetSwitchover, r.upsetSwitchover,
			r.failAnyPlane, r.failAnyPlane, r.lowerMTU, r.restartDaemon, r.restartDaemon, r.restartDaemon)
	}
	var chosen []func()
	for range pick(r, 2, 3, 6) {
		chosen = append(chosen, pick(r, kinds...))
	}
	if r.climate == planned {
		chosen = append(chosen, r.switchOver)
	}
	if r.climate == restarting {
		chosen = append(chosen, r.restartDaemon, r.restartDaemon, r.restartDaemon)
	}
	if r.chance(0.6) {
		r.degrade()
	}
	length := r.tolerance << pick(r, 0, 1, 1, 2)
	if r.chance(0.01) {
		length *= 8
	}
	gap := r.tolerance / pick[time.Duration](r, 1, 2, 8)
	for end := r.now + length; r.now < end && r.err == nil; {
		r.Run(r.upTo(gap))
		pick(r, chosen...)()
	}
	r.Run(r.spread(2 * r.tolerance))
}

// lasting undoes a fault after a while, or at the healing.
func (r *run) lasting(d time.Duration, undo func()) {
	undo = sync.OnceFunc(undo)
	r.undo = append(r.undo, undo)
	r.After(d, undo)
}

// outage returns how long a fault lasts: briefly, or about as long as the timeouts.
func (r *run) outage() time.Duration { return pick(r, r.spread(r.tolerance), r.upTo(3*r.tolerance)) }

func (r *run) degrade() {
	faults := r.network
	faults.Loss, faults.Duplication = pick(r, 0, 0.01, 0.05), pick(r, 0, 0, 0.1)
	faults.Reordering, faults.Jitter = pick(r, 0, 0, 0.03), 300*time.Microsecond
	if r.chance(0.2) { // it costs as much
		faults.Loss, faults.Corruption = 0, faults.Loss
	}
	if r.climate == rough {
		faults.Loss = pick(r, faults.Loss, faults.Loss, 0.2, 0.5)
		faults.Reordering, faults.Jitter = pick(r, 0, 0.03, 0.3), r.spread(r.tolerance)
	}
	r.SetFaults(faults)
}

// failPlane fails the second plane or the first, as the seed has it, but never both.
func (r *run) failPlane() {
	if card := r.anyCard(); card != nil && r.Planes > 1 {
		plane := r.Seed / 5 % 2
		pick(r, r.cutPlane, r.cutPlane, r.deleteInterface, r.breakTransmitter)(card, int(plane))
	}
}

// failAnyPlane may leave a card with none.
func (r *run) failAnyPlane() {
	if card := r.anyCard(); card != nil {
		pick(r, r.deleteInterface, r.breakTransmitter)(card, r.rand.IntN(r.Planes))
	}
}

func (r *run) cutPlane(card *Card, plane int) {
	r.tracef("%v loses plane %d", card.Addr, plane+1)
	card.NICs[plane].SetCarrier(false)
	r.lasting(r.outage(), func() { card.NICs[plane].SetCarrier(true) })
}

func (r *run) deleteInterface(card *Card, plane int) {
	r.tracef("%v loses the interface of plane %d", card.Addr, plane+1)
	card.NICs[plane].Delete()
	if r.chance(0.5) {
		card.ChangeMACs()
	}
	r.lasting(r.outage(), card.NICs[plane].Recreate)
}

func (r *run) breakTransmitter(card *Card, plane int) {
	health := pick(r, memnet.Failing, memnet.Hung)
	r.tracef("%v cannot send on plane %d, in health %d", card.Addr, plane+1, health)
	card.NICs[plane].SetHealth(health)
	r.lasting(r.outage(), func() { card.NICs[plane].SetHealth(memnet.Sound) })
}

func (r *run) pauseBriefly() {
	// Pauses back to back would add up to a long one.
	if !slices.ContainsFunc(r.cards, func(card *Card) bool { return r.now < card.pausedUntil+r.tolerance/2 }) {
		pick(r, r.cards...).Pause(r.upTo(r.tolerance/2), r.chance(0.5))
	}
}

func (r *run) pause() {
	if card := r.anyCard(); card != nil {
		card.Pause(r.outage(), r.chance(0.5))
	}
}

// cutMates parts the first pair, which is harmless if there is a witness.
func (r *run) cutMates() {
	if len(r.processors) > 2 && !r.restarted {
		r.parted = true
		d := r.outage()
		for _, from := range r.processors[:2] {
			if r.chance(0.8) {
				r.lasting(d, r.Block(from, from.Mate()))
			}
		}
	}
}

func (r *run) cutOneWay() {
	r.lasting(r.outage(), r.Block(pick(r, r.processors...), pick(r, r.processors...)))
}

// deafen leaves an active sending, with no way to learn that it is deposed.
func (r *run) deafen() {
	if card := r.Card(pick(r, r.flows...).home.Node()); card != nil {
		d := r.upTo(3 * r.tolerance)
		for _, from := range r.processors {
			r.lasting(d, r.Block(from, card.Addr))
		}
	}
}

func (r *run) partition() {
	island, d := r.rand.Uint64(), r.outage()
	for i, from := range r.processors {
		for j, to := range r.processors {
			if island>>i&1 != island>>j&1 {
				r.lasting(d, r.Block(from, to))
			}
		}
	}
}

func (r *run) pullCable() {
	if card := r.anyCard(); card != nil {
		r.unplug(card)
	}
}

func (r *run) unplug(card *Card) {
	card.SetCarrier(false)
	r.lasting(r.outage(), func() { card.SetCarrier(true) })
}

func (r *run) changeMACs() {
	if card := r.anyCard(); card != nil {
		card.ChangeMACs()
	}
}

func (r *run) lowerMTU() {
	if card := r.anyCard(); card != nil {
		card.SetMTU(pick(r, wire.MinMTU, 1400))
		r.lasting(r.outage(), func() { card.SetMTU(wire.MaxMTU) })
	}
}

func (r *run) restart() {
	if card := r.anyCard(); card != nil {
		r.crash(card)
	}
}

// restartStandby leaves alone a chassis whose mates may need their witnesses.
func (r *run) restartStandby() {
	if card := r.Card(pick(r, r.processors...).Standby()); card != nil && !r.parted {
		r.restarted = true
		r.crash(card)
	}
}

func (r *run) crash(card *Card) {
	card.Crash()
	r.lasting(r.outage(), func() { r.boot(card.Addr) })
}

func (r *run) shutDown() {
	if card := r.anyCard(); card != nil {
		card.Do(card.SayGoodbye)
		r.Run(r.spread(time.Millisecond))
		r.crash(card)
	}
}

func (r *run) arbitrate() {
	if card := r.anyCard(); card != nil {
		card.SetRole(pick(r, wire.Active, wire.Standby))
	}
}

func (r *run) anySubscriber() *Subscriber {
	if card := r.anyCard(); card != nil && len(card.subscribers) > 0 {
		return pick(r, card.subscribers...)
	}
	return nil
}

func (r *run) restartApplication() {
	if s := r.anySubscriber(); s != nil {
		s.Close()
		r.After(r.outage(), func() {
			if !r.healed {
				r.staff(s.card)
			}
		})
	}
}

func (r *run) stallApplication() {
	if s := r.anySubscriber(); s != nil {
		s.Stall(r.outage())
	}
}

func (r *run) switchOver() {
	if card := pick(r, r.Card(r.processors[0]), r.Card(r.processors[1]), r.anyCard()); card != nil {
		r.outcomes[card.Switchover()] = card
	}
}

// switchAllOver starts switchovers at one instant, even on both mates.
func (r *run) switchAllOver() {
	for _, card := range r.cards {
		if r.chance(0.6) {
			r.outcomes[card.Switchover()] = card
		}
	}
}

// A fuse strikes once some more frames that count have been sent.
type fuse struct {
	frames int
	strike func()
	counts func(from *Card, frame *Frame) bool
}

func (r *run) betweenFirstPair(from *Card, frame *Frame) bool {
	return from.Addr.Node() == r.processors[0].Node() && frame.Kind == wire.KindControl
}

// upsetSwitchover has a fault strike either mate at any step of a switchover.
func (r *run) upsetSwitchover() {
	r.fuse = fuse{1 + r.rand.IntN(14), func() {
		card := r.Card(pick(r, r.processors[:2]...))
		if card == nil || r.healed {
			return
		}
		switch r.rand.IntN(5) {
		case 0:
			card.Pause(r.outage(), true)
		case 1:
			r.unplug(card)
		case 2:
			r.lasting(r.outage(), r.Block(card.Addr, card.Addr.Mate()))
		default:
			r.crash(card)
		}
	}, r.betweenFirstPair}
	r.switchOver()
}

// A recording is a frame that an eavesdropper has kept.
type recording struct {
	plane int
	frame []byte
}

func (r *run) watch(from *Card, plane int, frame []byte) {
	const recordings, oneIn, storm = 200, 8, 500_000
	if r.frames++; r.frames == storm {
		r.failf("a storm of frames, such as %v", Decode(frame, r.now))
	}
	if len(r.recorded) < recordings && r.rand.IntN(oneIn) == 0 {
		r.recorded = append(r.recorded, recording{plane, slices.Clone(frame)})
	}
	if r.onRelay != nil && Decode(frame, r.now).Source != from.Addr {
		r.onRelay(from)
	}
	if r.fuse.frames > 0 && r.fuse.counts(from, Decode(frame, r.now)) {
		if r.fuse.frames--; r.fuse.frames == 0 {
			r.After(r.upTo(2*r.Latency), r.fuse.strike)
		}
	}
}

func (r *run) replay() {
	r.tracef("recorded frames are replayed")
	for _, old := range r.recorded {
		if r.chance(0.3) {
			r.After(r.upTo(r.tolerance/4), func() { r.Inject(old.plane, old.frame) })
		}
	}
}

// rotateKeys takes the three steps of an operator: accept, use, withdraw.
func (r *run) rotateKeys() {
	if r.rotating {
		return
	}
	r.rotating = true
	old := r.Settings.Keys[0]
	next, step := wire.Key{old[0] + 1}, r.upTo(r.tolerance/4)
	r.SetKeys(old, next)
	r.After(step, func() { r.SetKeys(next, old) })
	r.After(2*step, func() {
		r.SetKeys(next)
		r.rotating = false
	})
}
