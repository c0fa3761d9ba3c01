package sim

import (
	"fmt"
	"hash/crc32"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// digest returns what a table comes to once a message is applied to it.
func digest(table uint64, message []byte) uint64 {
	const prime = 1099511628211
	return (table + uint64(crc32.ChecksumIEEE(message)) + 1) * prime
}

// A mirror is an application that keeps a copy of a publisher's table. After a
// gap it gets a snapshot by a connection, and goes on from the matching message.
type mirror struct {
	*Subscriber
	source    *Publisher
	table     uint64
	next      uint64 // the first message that is not in the table
	snapshots int    // asked for

	// While a snapshot is awaited, the live stream's messages are put aside.
	awaited *Publisher
	offered struct{ table, next uint64 }
	aside   []Item
}

func newMirror(card *Card, name string) *mirror {
	m := &mirror{Subscriber: card.Receive(control.ReceiverSpec{Name: name, Group: true, Eager: true}), next: 1}
	m.Shown = m.shown
	card.Subscribe("snapshot", false).Shown = m.snapshotCame
	return m
}

func (m *mirror) shown(item Item) {
	if item.view == nil {
		return
	}
	switch p := item.view.publisher; {
	case item.Form == control.Gap:
		if item.End == 1 {
			m.table, m.next, m.awaited = 0, 1, nil
		} else if item.First != item.End || m.awaited != nil || m.next != item.End {
			m.askSnapshot(p)
		}
		m.source = p
	case p != m.source:
		m.card.chassis.failf("%v got %d of %v after its successor had begun", m, item.ID, p)
	case m.awaited != nil:
		item.Data = p.content(item.ID, len(item.Data))
		m.aside = append(m.aside, item)
	default:
		m.apply(item)
	}
}

func (m *mirror) apply(item Item) {
	if item.ID > m.next {
		m.card.chassis.failf("%v has a hole in its table from %d to %d", m, m.next, item.ID-1)
	}
	if item.ID == m.next {
		m.table, m.next = digest(m.table, item.Data), m.next+1
	}
}

func (m *mirror) askSnapshot(p *Publisher) {
	const size = 5000
	m.snapshots++
	m.awaited, m.aside = p, nil // which sends none, if it is dead
	if !p.card.dead {
		spec := control.NewSenderSpec(inspect.Connection, "snapshot")
		spec.Target, spec.QueueBytes = m.card.Addr, control.MinQueue
		m.offered.table, m.offered.next = p.digests[p.Written()], p.Written()+1
		m.awaited = p.card.Publish(spec, 0)
		m.awaited.Send(1, size, 0)
	}
}

func (m *mirror) snapshotCame(item Item) {
	if item.Form == control.Gap || item.view == nil || item.view.publisher != m.awaited {
		return
	}
	m.table, m.next, m.awaited = m.offered.table, m.offered.next, nil
	for _, item := range m.aside {
		m.apply(item)
	}
}

// equals returns an error until the table is the publisher's.
func (m *mirror) equals(p *Publisher) error {
	if m.source != p || m.awaited != nil || m.next != p.Written()+1 || m.table != p.digests[p.Written()] {
		return fmt.Errorf("the table of %v, due %d, is not that of %v at %d", m, m.next, p, p.Written())
	}
	return nil
}
