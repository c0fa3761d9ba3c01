package sim

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/snapshot"
	"github.com/midplane-net/midplane/wire"
)

// A table is known by a digest of all that has gone into it. A snapshot of one is
// some padding, and then that digest. Each begins with a word that no noise has.
const paddingItem, digestItem = "(padding)", "(digest)"

// digest returns what a table comes to once a message is applied to it.
func digest(table uint64, message []byte) uint64 {
	const prime = 1099511628211
	return (table + uint64(crc32.ChecksumIEEE(message)) + 1) * prime
}

func (p *Publisher) applyToTable(message []byte, marking control.Marking) {
	table := p.digests[len(p.digests)-1]
	if !marking.Request {
		table = digest(table, message)
	}
	if p.digests = append(p.digests, table); p.source != nil {
		p.card.chassis.tables[table] = true
	}
}

func (p *Publisher) had(table, id uint64) bool { return id <= p.Written() && p.digests[id] == table }

// forgave returns an error while a member counts as having lost messages.
func (p *Publisher) forgave(addr wire.Addr) error {
	for _, m := range p.Report().Members {
		if m.Addr == addr && m.LostFirst != 0 {
			return fmt.Errorf("%v has not forgiven %v for %d to %d", p, addr, m.LostFirst, m.LostLast)
		}
	}
	return nil
}

// A source is the part of a publisher that serves snapshots.
type source struct {
	snapshot.Source
	publisher *Publisher
	reviews   alarm
}

func newSource(p *Publisher) *source {
	s := &source{publisher: p}
	s.Group, s.reviews.ring = s, s.review
	p.digests[0] = p.salt // state that is never sent
	requests := p.card.Subscribe(snapshot.Service(p.Spec.Snapshots), false)
	requests.Shown = func(item Item) {
		s.Receive(item.From, item.Data)
		s.wake()
	}
	requests.Closed = func() {
		s.Close()
		p.Close()
	}
	p.watch(func() bool {
		if s.wake(); p.Is(control.StateEnded) {
			p.card.chassis.After(p.card.chassis.Settings.LinkTolerance/4, requests.Close)
		}
		return !p.Is(control.StateEnded)
	})
	if !p.Spec.Resume {
		p.Flush()
	}
	return s
}

func (s *source) wake() {
	c := s.publisher.card.chassis
	c.ringBy(&s.reviews, c.now)
}

func (s *source) review() {
	p, c := s.publisher, s.publisher.card.chassis
	if !p.card.dead && p.Is(control.StateOpen) && s.Review(c.now) {
		c.ringBy(&s.reviews, c.now+snapshot.ReviewEvery)
	}
}

// idle returns an error while any transfer is under way.
func (s *source) idle() error {
	if waiting, _ := s.Pending(s.publisher.card.chassis.now); waiting {
		return errors.New("a snapshot is under way")
	}
	return nil
}

func (s *source) Settled(id uint64) bool { return s.publisher.passed(id) }

func (s *source) Forgive(member wire.Addr, end uint64) {
	p := s.publisher
	level := func(at syncPoint) bool { return at.id+1 >= end && p.had(at.table, at.id) }
	if !slices.ContainsFunc(p.card.chassis.syncs[member], level) {
		p.card.chassis.failf("%v forgives %v up to %d, and no mirror there has come so far", p, member, end-1)
	}
	p.card.Do(func() {
		p.noteLosses()
		p.Sender.Forgive(member, end)
	})
}

func (s *source) Carry(t *snapshot.Transfer) snapshot.Carrier {
	p, c := s.publisher, s.publisher.card.chassis
	spec := t.Connection()
	spec.QueueBytes = control.MinQueue
	conn := p.card.Publish(spec, 0)
	conn.serves = s
	conn.watch(func() bool {
		s.wake()
		return true
	})
	c.After(c.upTo(c.Latency), func() {
		p.adoptIDs()
		table := p.digests[p.Written()]
		c.tables[table] = true
		items := func(yield func([]byte) bool) {
			for range c.rand.IntN(4) {
				if !yield(append([]byte(paddingItem), noise()[:c.rand.IntN(3000)]...)) {
					return
				}
			}
			yield(binary.BigEndian.AppendUint64([]byte(digestItem), table))
		}
		for part := range t.Parts(p.Written(), items) {
			conn.put(part, control.Marking{}, nil)
		}
		conn.Flush()
	})
	return carrier{conn}
}

type carrier struct{ *Publisher }

func (c carrier) Progress() (sent, settled uint64, state uint32) {
	return c.Written(), c.producer.Settled.Load(), c.producer.State.Load()
}

func (c carrier) Interrupt() {
	c.Cancel()
	c.put(nil, control.Marking{}, nil)
}

func (c carrier) Release() { c.Close() }
