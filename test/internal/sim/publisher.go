package sim

import (
	"fmt"
	"slices"
	"time"

	"github.com/midplane-net/midplane/fastpath/send"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A Publisher is an application that sends one stream.
type Publisher struct {
	*send.Sender
	Spec control.SenderSpec
	// Bursts has it tell the engine that more messages are likely to follow.
	Bursts bool

	card *Card
	// A durable one has a life on each card that it is moved to.
	checkpoints     *control.Checkpoints
	revived, closed bool
	producer        handle.Producer
	alarm           alarm
	backlog         ring.Deque[draft] // what the queue has had no room for
	offset          int               // written of the oldest
	kicks           int
	flushing        bool
	openedAt        time.Duration
	// watchers are told whenever the stream may have moved, for as long as they return true.
	watchers []func() bool
	source   *source // of its snapshots
	serves   *source // whose snapshot it carries

	ledger
}

// A draft is a message that is yet to be written.
type draft struct {
	size    int
	marking control.Marking
	data    []byte          // unless it is cut from the noise
	written func(id uint64) // if set
}

// Publish opens a stream. Its frames are numbered from start, or from anywhere if
// that is zero. A group with snapshots gets a token of its own.
func (card *Card) Publish(spec control.SenderSpec, start wire.Seq) *Publisher {
	c := card.chassis
	must(spec.Check())
	if spec.Snapshots != 0 {
		spec.Snapshots = c.rand.Uint64() | 1
	}
	outbox := ring.Outbox{OutboxWords: new(ring.OutboxWords), Bytes: c.borrow(spec.QueueBytes)}
	p := &Publisher{Spec: spec, card: card, producer: handle.NewProducer(outbox), openedAt: c.now}
	p.ledger = newLedger(c.rand.Uint64(), spec.Members)
	p.alarm.ring = p.step
	card.publishers = append(card.publishers, p)
	p.label = fmt.Sprintf("%v's %s %q (lane %d)", card.Addr, spec.Kind, spec.Name, len(card.publishers))
	c.tracef("%v opens: %+v", p, spec)
	if spec.Durable {
		p.producer.KeepMessages()
	}
	card.Do(func() {
		card.source.next = uint64(start)
		p.open(outbox, nil)
	})
	c.byStream[uint64(card.Fast.Self.Incarnation.Tag())+uint64(len(card.publishers))] = p
	if spec.Snapshots != 0 {
		p.source = newSource(p)
	}
	return p
}

func (p *Publisher) open(outbox ring.Outbox, from *control.Revival) {
	var err error
	if fast, queue := p.card.Fast, (ring.Reader{Outbox: outbox}); p.Spec.Durable {
		p.checkpoints = new(control.Checkpoints)
		p.Sender, err = fast.OpenDurable(p.Spec, queue, p.notify, p.checkpoints, from)
	} else {
		p.Sender, err = fast.OpenSender(p.Spec, queue, p.notify)
	}
	must(err)
}

func (p *Publisher) String() string { return p.label }

func (p *Publisher) notify() {
	c := p.card.chassis
	c.ringBy(&p.alarm, c.now)
}

// Is reports whether any of those bits of the state word is set.
func (p *Publisher) Is(state uint32) bool { return p.producer.State.Load()&state != 0 }

// Send sends messages of one size, as soon as the stream takes them.
func (p *Publisher) Send(count, size int, priority wire.Priority) {
	for range count {
		*p.backlog.Push() = draft{size: size, marking: control.Marking{Priority: priority}}
	}
	p.notify()
}

// put sends one message with those bytes.
func (p *Publisher) put(data []byte, marking control.Marking, written func(id uint64)) {
	*p.backlog.Push() = draft{size: len(data), marking: marking, data: append([]byte{}, data...), written: written}
	p.notify()
}

func (p *Publisher) watch(watcher func() bool) { p.watchers = append(p.watchers, watcher) }

// passed reports whether every receiver has consumed a message, or never will.
func (p *Publisher) passed(id uint64) bool {
	return p.producer.Settled.Load() > id || p.Is(control.StateEnded)
}

// Flush has the engine hurry, once everything is written.
func (p *Publisher) Flush() {
	p.flushing = true
	p.notify()
}

// Written returns the id of the last message that the stream has taken.
func (p *Publisher) Written() uint64 { return p.producer.Last }

// Settled returns an error until everything sent is consumed or written off.
func (p *Publisher) Settled() error {
	if p.Is(control.StateEnded) || p.checked > p.Written() && (p.backlog.Len() == 0 || p.Is(control.StateShut)) {
		return nil
	}
	return unsettled{p}
}

// unsettled describes a stream only when asked to, since that is seldom.
type unsettled struct{ *Publisher }

func (u unsettled) Error() string {
	return fmt.Sprintf("%v has settled %d of %d messages: %+v", u.label, u.checked-1, u.Written()+uint64(u.backlog.Len()), u.Report())
}

func (p *Publisher) step() {
	card := p.card
	if card.dead {
		return
	}
	if card.paused() {
		card.chassis.ringBy(&p.alarm, card.pausedUntil)
		return
	}
	if p.Sender == nil { // it was opened during a pause
		card.turn(nil)
	}
	p.checkSettled()
	if !p.Is(control.StateOpen) && p.kicks == 0 && p.backlog.Len() > 0 {
		p.kick(false)
	}
	for p.backlog.Len() > 0 && p.Is(control.StateOpen) && !p.Is(control.StateShut) && p.write(*p.backlog.At(0)) {
		p.backlog.Pop()
	}
	if p.flushing && p.backlog.Len() == 0 {
		p.flushing = false
		p.producer.Flush.Store(p.Written() + 1)
		p.kick(false)
	}
	p.watchers = slices.DeleteFunc(p.watchers, func(watcher func() bool) bool { return !watcher() })
}

// write reports whether the queue has taken all of a message.
func (p *Publisher) write(d draft) bool {
	message := d.data
	if message == nil {
		message = p.content(p.Written()+1, d.size)
	}
	var err error
	var kick bool
	if before := p.offset; handle.Inline(d.size, d.marking) {
		err = p.producer.Put(message)
		kick = err == nil && p.producer.BellRung()
	} else {
		p.offset, _, err = p.producer.PutChunks(message, d.marking, p.offset)
		kick = err == nil || p.offset != before
	}
	if err == nil {
		p.offset, p.messages = 0, append(p.messages, record{size: d.size, data: d.data, sentAt: p.card.chassis.now})
		if p.Spec.Kind == inspect.Group {
			p.applyToTable(message, d.marking)
		}
		if d.written != nil {
			d.written(p.Written())
		}
	}
	if kick {
		p.kick(p.Bursts)
	}
	return err == nil
}

func (p *Publisher) kick(burst bool) {
	p.kicks++
	tempo := send.Lone
	if burst {
		tempo = send.Burst
	}
	p.card.turn(func() { p.Kick(tempo) })
}

// Cancel gives up the messages that are not yet written, even in mid-message.
func (p *Publisher) Cancel() {
	if p.offset > 0 {
		p.producer.Abort()
		p.card.Do(func() { p.Kick(send.Steady) })
	}
	p.backlog, p.offset = ring.Deque[draft]{}, 0
}

// Close ends the stream once what it has taken is settled.
func (p *Publisher) Close() {
	p.card.chassis.tracef("%v closes", p)
	p.closed = true
	p.Cancel()
	p.producer.Flush.Store(p.Written() + 1)
	p.card.Do(func() { p.Sender.Close() })
}

// SetMember adds a member to a group, or removes it.
func (p *Publisher) SetMember(addr wire.Addr, in bool) {
	p.card.Do(func() {
		p.card.chassis.tracef("%v has member %v: %v", p, addr, in)
		p.checkSettled()
		add, remove := []wire.Addr{addr}, []wire.Addr(nil)
		if !in {
			add, remove, p.removals = remove, add, true
		}
		if p.ChangeMembers(add, remove) != nil {
			return
		}
		if p.Spec.Members = control.Without(slices.Clone(p.Spec.Members), addr); in {
			p.Spec.Members = append(p.Spec.Members, addr)
		}
		switch i := slices.IndexFunc(p.members, func(m obligation) bool { return m.addr == addr }); {
		case in && i < 0:
			p.members = append(p.members, obligation{addr: addr})
		case !in && i >= 0:
			p.members = slices.Delete(p.members, i, i+1)
		}
		p.notify()
	})
}

// Forgive has later reports leave out the losses so far.
func (p *Publisher) Forgive() {
	p.card.Do(func() {
		p.noteLosses()
		for _, m := range p.Report().Members {
			if m.LostFirst != 0 {
				p.Sender.Forgive(m.Addr, min(m.LostLast, p.Written())+1)
			}
		}
	})
}
