package sim

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/ethernet"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/wire"
)

// turnTime is the least time between two turns that an engine asks for.
const turnTime = 2 * time.Microsecond

// A Card is one life of a processor, from its boot to its crash.
type Card struct {
	*engine.Engine
	Addr   wire.Addr
	NICs   []*memnet.NIC
	Events []inspect.Event
	// Hook, if set, stands for the applications' tasks in a switchover.
	Hook func(control.HookStage) (takes time.Duration, err error)

	chassis *Chassis
	source  riggedSource
	alarm   alarm
	dead    bool
	// While the engine is paused its commands wait. So do its applications, unless
	// they are in other processes.
	pausedUntil, appsPausedUntil time.Duration
	commands                     []func()

	publishers  []*Publisher // by lane
	subscribers []*Subscriber
	caller      *caller
	replier     *replier

	// For the checkers.
	known     bool // by its tag
	turnedAt  time.Duration
	idleTurns int
	accepted  map[wire.Addr]acceptance // by logical node
	changedAt time.Duration            // its role or term
	held      wire.Term                // the latest
	holding   bool
}

// A riggedSource is random, but for a next value that can be chosen.
type riggedSource struct {
	rand.Source
	next uint64
}

func (s *riggedSource) Uint64() uint64 {
	if next := s.next; next != 0 {
		s.next = 0
		return next
	}
	return s.Source.Uint64()
}

// Boot starts a processor.
func (c *Chassis) Boot(addr wire.Addr, mtu int) *Card {
	c.tracef("%v boots", addr)
	card := &Card{Addr: addr, chassis: c, source: riggedSource{Source: rand.NewPCG(c.rand.Uint64(), c.rand.Uint64())}, turnedAt: c.now}
	card.accepted = map[wire.Addr]acceptance{}
	card.alarm.ring = func() { card.turn(nil) }
	settings := c.Settings
	settings.Addr = addr
	unused := control.MaxStreams - c.Streams
	var planes []engine.Plane
	for i, plane := range c.planes {
		config := memnet.NICConfig{
			Owner: addr, Address: mac(addr, i), MTU: mtu, Latency: c.Latency, Quirks: c.Quirks, Interrupt: card.wake,
			SendFrames: settings.SendFrames() - unused, ReceiveFrames: settings.ReceiveFrames() - unused, Fill: c.Fill,
		}
		config.Memory = c.borrow(config.MemorySize())
		nic := plane.Plug(config)
		card.NICs, planes = append(card.NICs, nic), append(planes, ethernet.New(nic, c.Ethernet))
	}
	var err error
	card.Engine, err = engine.New(settings, planes, (*host)(card), rand.New(&card.source), c.now)
	must(err)
	card.SetCapture(card.capture)
	c.cards = append(c.cards, card)
	card.wake()
	return card
}

// Is reports whether an address, of a processor or of a role, now means this card.
func (card *Card) Is(addr wire.Addr) bool {
	switch role, _ := card.Role(); addr {
	case card.Addr.Node():
		return role == wire.Active
	case card.Addr.Standby():
		return role == wire.Standby
	default:
		return addr == card.Addr
	}
}

func (card *Card) wake() {
	if c := card.chassis; !card.dead {
		c.ringBy(&card.alarm, max(c.now+c.upTo(c.Latency), card.pausedUntil))
	}
}

func (card *Card) paused() bool { return card.chassis.now < card.pausedUntil }

// Do runs a command within a turn: at once, or when a pause ends.
func (card *Card) Do(command func()) {
	if card.paused() {
		card.commands = append(card.commands, command)
	} else {
		card.turn(command)
	}
}

func (card *Card) turn(command func()) {
	c := card.chassis
	if card.dead {
		return
	}
	c.cancel(&card.alarm)
	card.Begin(c.now)
	for _, waiting := range card.commands {
		waiting()
	}
	card.commands = nil
	if command != nil {
		command()
	}
	report := card.Finish()
	card.Kick()
	card.turnedAt = c.now
	deadline := card.Deadline()
	card.checkSpin(report, deadline)
	c.ringBy(&card.alarm, max(deadline, c.now+turnTime))
}

// Pause stops the engine for a while, and its applications too if told to. The
// kernel goes on answering probes.
func (card *Card) Pause(d time.Duration, apps bool) {
	c := card.chassis
	c.tracef("%v pauses for %v", card.Addr, d)
	if card.pausedUntil = max(card.pausedUntil, c.now+d); apps {
		card.appsPausedUntil = card.pausedUntil
	}
	c.cancel(&card.alarm)
	card.wake()
}

// SetCarrier pulls every cable of the card, or puts them back.
func (card *Card) SetCarrier(up bool) {
	card.chassis.tracef("%v carrier: %v", card.Addr, up)
	for _, nic := range card.NICs {
		nic.SetCarrier(up)
	}
}

// ChangeMACs gives each of the card's NICs a MAC other than the one it has.
func (card *Card) ChangeMACs() {
	card.chassis.tracef("%v changes its MACs", card.Addr)
	for _, nic := range card.NICs {
		mac := nic.MAC()
		mac[1] += 2 * wire.MaxPlanes
		nic.SetMAC(mac)
	}
}

// SetMTU changes the MTU of each of the card's NICs, up to the one it booted with.
func (card *Card) SetMTU(mtu int) {
	card.chassis.tracef("%v MTU: %d", card.Addr, mtu)
	for _, nic := range card.NICs {
		nic.SetMTU(mtu)
	}
}

// Crash takes the card's power away.
func (card *Card) Crash() {
	card.die()
	card.unplug()
}

func (card *Card) die() {
	c := card.chassis
	c.tracef("%v crashes", card.Addr)
	card.dead = true
	c.cancel(&card.alarm)
	c.cards = slices.DeleteFunc(c.cards, func(other *Card) bool { return other == card })
}

func (card *Card) unplug() {
	for _, nic := range card.NICs {
		nic.Unplug()
	}
}

// An Outcome is what came of a switchover.
type Outcome struct {
	Done bool
	Err  error
}

// Switchover asks for a planned switchover.
func (card *Card) Switchover() *Outcome {
	c, outcome := card.chassis, new(Outcome)
	c.tracef("%v asks for a switchover", card.Addr)
	c.roles.allowTerm(card.Addr)
	card.Do(func() {
		card.Slow.Switchover(func(err error) {
			c.tracef("%v switchover: %v", card.Addr, err)
			if outcome.Done {
				c.failf("%v reported a switchover twice", card.Addr)
			}
			*outcome = Outcome{true, err}
		})
	})
	return outcome
}

// SetRole gives an arbiter's word, which a card that is starting ignores.
func (card *Card) SetRole(role wire.Role) {
	card.Do(func() { card.chassis.tracef("%v is set %v: %v", card.Addr, role, card.Slow.SetRole(role)) })
}

// A host is a Card as its engine calls it.
type host Card

func (h *host) Event(event inspect.Event) {
	card := (*Card)(h)
	card.Events = append(card.Events, event)
	if c := card.chassis; c.Trace != nil {
		c.tracef("%v event %s: %v %v %d %s %s", card.Addr, event.Kind, event.Addr, event.Role, event.Term, event.Stream, event.Reason)
	}
	if event.Kind == inspect.RoleChanged {
		card.checkRole()
	} else if event.Kind == inspect.PeerRoleChanged && event.Role.HoldsTerm() {
		card.noteTerm(event.Addr, event.Term)
	}
}

func (h *host) NamesChanged() {}

func (h *host) Fail(err error) { h.chassis.failf("%v gave up: %w", h.Addr, err) }

func (h *host) RunHooks(stage control.HookStage, _ time.Duration, done func(error)) bool {
	if h.Hook == nil {
		return false
	}
	takes, err := h.Hook(stage)
	h.chassis.After(takes, func() { (*Card)(h).Do(func() { done(err) }) })
	return true
}

func (card *Card) capture(plane int, outgoing bool, frame []byte) {
	if !outgoing {
		return
	}
	c := card.chassis
	var h wire.Header
	body := parse(&h, frame)
	if !card.known && h.Kind == wire.KindHello {
		card.known, c.byTag[Decode(frame, c.now).Hello.Incarnation.Tag()] = true, card
	}
	// A relayed frame has only to be the very one that its sender sealed.
	if h.Source == card.Addr || !c.Betrayed {
		card.checkNonce(&h, body)
	}
	if h.Kind == wire.KindData && h.Source == card.Addr {
		card.checkSending(card.publishers[h.Lane-1], wire.ParseData(body).Authority)
	} else if h.Kind == wire.KindData {
		c.relayed[origin{h.Source, h.Lane}] = true
	}
	if c.Trace != nil && plane == 0 {
		c.tracef("  %v", Decode(frame, c.now))
	}
	if c.Watch != nil {
		c.Watch(card, plane, frame)
	}
}
