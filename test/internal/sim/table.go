package sim

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/snapshot"
	"github.com/midplane-net/midplane/wire"
)

// A mirror is an application that keeps a copy of a publisher's table. While that
// is synced, it must be one that a publisher with snapshots has had.
type mirror struct {
	*Subscriber
	machine snapshot.Mirror
	reviews alarm

	fetch     *snapshot.Fetch
	parts     *Subscriber // of that fetch
	snapshots int         // asked for

	table  uint64
	last   uint64 // message in the table, if no request has been sent since it was synced
	synced bool
	// claimed is set by the first snapshot. Until then any sender may be its publisher.
	claimed bool
	heard   *Publisher // the last to begin a session
	loading *source    // whose snapshot it is taking
}

func newMirror(card *Card, name string) *mirror {
	m := &mirror{Subscriber: card.Receive(control.ReceiverSpec{Name: name, Group: true, Eager: true, Ends: true})}
	m.machine.Table, m.machine.Random = m, card.chassis.rand.Uint64
	m.machine.Ignored = func(from wire.Addr) { card.chassis.tracef("%v ignores %v", m, from) }
	m.machine.Tell = func(r *snapshot.Request) { m.request(r, func(bool) {}) }
	m.Shown, m.reviews.ring = m.shown, m.review
	m.Holds = func() bool {
		state, _ := m.machine.State()
		return state == snapshot.Asking
	}
	m.Closed = func() {
		m.machine.Close()
		m.reconcile()
	}
	return m
}

// A syncPoint is a table as a mirror was told that it stood.
type syncPoint struct{ table, id uint64 }

func (m *mirror) Reset() { m.table, m.synced = 0, false }

func (m *mirror) Apply(message []byte) error {
	if table, ok := bytes.CutPrefix(message, []byte(digestItem)); ok {
		m.table, m.claimed = binary.BigEndian.Uint64(table), true
	} else if !bytes.HasPrefix(message, []byte(paddingItem)) {
		m.table, m.last = digest(m.table, message), m.last+1
	}
	m.checkTable()
	return nil
}

func (m *mirror) Synced(id uint64) {
	m.last, m.synced = id, true
	m.checkTable()
	if s := m.loading; s != nil && !s.publisher.had(m.table, id) {
		m.card.chassis.failf("%v has a table that %v did not have at %d", m, s.publisher, id)
	}
	syncs := m.card.chassis.syncs
	syncs[m.card.Addr] = append(syncs[m.card.Addr], syncPoint{m.table, id})
}

func (m *mirror) checkTable() {
	if c := m.card.chassis; m.synced && m.claimed && !c.tables[m.table] {
		c.failf("%v has a table that no publisher had", m)
	}
}

func (m *mirror) shown(item Item) {
	if item.Form == control.Gap && item.view != nil {
		m.heard = item.view.publisher
	}
	if item.Form.Notice() {
		m.fail(m.machine.Notice(&item.Envelope, item.At))
	} else {
		m.card.answer(&item, false)
		message := snapshot.Message{Stream: item.Stream, ID: item.ID, Authority: item.Authority, Request: item.Request, Data: item.Data}
		m.fail(m.machine.Receive(slices.Values([]*snapshot.Message{&message})))
	}
	m.review()
}

func (m *mirror) fail(err error) {
	if _, missed := errors.AsType[*snapshot.MissedError](err); missed && !m.claimed {
		m.Close()
	} else if err != nil {
		m.card.chassis.failf("%v ends: %w", m, err)
	}
}

func (m *mirror) review() {
	if c := m.card.chassis; !m.closed && !m.card.dead {
		due, err := m.machine.Review(c.now)
		m.fail(err)
		c.ringBy(&m.reviews, due)
		m.reconcile()
	}
}

// reconcile starts and stops what the machine's state calls for.
func (m *mirror) reconcile() {
	_, f := m.machine.State()
	if m.notify(); f == m.fetch {
		return
	}
	old := m.parts
	if m.fetch, m.parts = f, nil; old != nil {
		old.Close()
	}
	if f == nil {
		return
	}
	m.snapshots++
	parts := m.card.Subscribe(f.Service(), false)
	m.parts, parts.Pace = parts, m.Pace
	parts.Closed = func() {
		f.Retry()
		m.reconcile()
	}
	parts.Shown = func(item Item) { m.load(f, parts, &item) }
	m.ask(f)
}

func (m *mirror) load(f *snapshot.Fetch, parts *Subscriber, item *Item) {
	if item.view != nil {
		m.loading = item.view.publisher.serves
	}
	step, err := f.Receive(item.Stream, item.ID, item.Data)
	if m.loading = nil; step == snapshot.Whole {
		m.parts, parts.Consumed = nil, parts.Close
	}
	m.fail(err)
	m.review()
}

func (m *mirror) ask(f *snapshot.Fetch) {
	if m.card.dead || !f.Wanted() {
		return
	}
	m.request(f.Request, func(consumed bool) {
		m.card.chassis.After(f.Asked(consumed), func() { m.ask(f) })
		m.notify()
	})
}

func (m *mirror) request(r *snapshot.Request, done func(consumed bool)) {
	c, conn := m.card.chassis, m.card.Publish(r.Connection, 0)
	conn.put(r.Message, control.Marking{}, nil)
	conn.Flush()
	end := sync.OnceFunc(func() {
		done(conn.Written() == 1 && conn.passed(1) && !conn.Is(control.StateLossy))
		c.After(0, conn.Close)
	})
	c.After(snapshot.Absence, end)
	conn.watch(func() bool {
		if conn.passed(1) {
			end()
		}
		return true
	})
}

// equals returns an error until the table is the publisher's.
func (m *mirror) equals(p *Publisher) error {
	if state, _ := m.machine.State(); state != snapshot.InStep || !m.synced || m.table != p.digests[p.Written()] {
		return fmt.Errorf("the table of %v, in state %d at %d, is not that of %v at %d", m, state, m.last, p, p.Written())
	}
	return nil
}
