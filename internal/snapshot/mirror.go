package snapshot

import (
	"encoding/binary"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// ErrCannotCatchUp means that a group sends faster than a mirror can take a snapshot.
var ErrCannotCatchUp = errors.New("midplane: the mirror cannot catch up with its group")

// A MissedError ends the mirror of a group that has no snapshots.
type MissedError struct{ control.Envelope }

func (*MissedError) Error() string { return "missed messages of a group that has no snapshots" }

// A Table is the state that a group's messages build.
type Table interface {
	Reset()
	Apply(message []byte) error
	Synced(id uint64)
}

// A State is how a mirror's table stands to its publisher's. Any state leads to
// Asking when messages are missed, or another publisher needs a snapshot.
//
//	Stale --> Asking --Asked--> Loading --end of snapshot--> Draining --> InStep
//	  ^---------' its publisher has gone
//	Stale --a group with no snapshots begins--> InStep
type State uint8

// The states. From Asking to Draining there is a [Fetch], which has the table to
// itself, and the group's messages are set aside.
const (
	Stale    State = iota // nobody is there to ask
	Asking                // nothing of the group may be consumed, or a flush could miss the snapshot
	Loading               // the publisher knows
	Draining              // what was set aside is applied
	InStep                // messages go straight to the table
)

// A Message is one of a group's.
type Message struct {
	Stream, ID uint64
	Authority  wire.Authority
	Request    bool
	Data       []byte
}

// A Mirror takes all that an eager subscriber gets, and keeps a table by it. Any
// error ends it. It never waits for a table that is taking a snapshot.
type Mirror struct {
	Table Table
	// Random draws the token of each snapshot.
	Random func() uint64
	// Ignored is told once of each stream whose messages the table does not get.
	Ignored func(from wire.Addr)
	// Tell sends a request once, in its own time.
	Tell func(*Request)

	loading sync.Mutex // held by a fetch that uses the table, and taken before mu

	mu         sync.Mutex
	state      State
	publishers []*publisher // that are live, the oldest first
	followed   *publisher
	fetch      *Fetch
	// In step, the table has the messages below next. A snapshot can be ahead of the stream.
	next uint64
}

// State returns the state, and the snapshot that is to be fetched, if any.
func (m *Mirror) State() (State, *Fetch) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.state, m.fetch
}

// Notice takes a gap, which may be empty and begins each session, or a stream's end.
func (m *Mirror) Notice(e *control.Envelope, now time.Duration) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	p := m.publisher(e.Stream)
	switch {
	case e.Form == control.Gap:
		return m.begin(p, e, now)
	case p != nil && e.Final():
		m.end(p, closed, now)
	case p != nil:
		m.end(p, lost, now)
	}
	return nil
}

// Interrupt says that every session is over, with no notice.
func (m *Mirror) Interrupt(now time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for len(m.publishers) > 0 {
		m.end(m.publishers[0], lost, now)
	}
}

// Receive takes messages.
func (m *Mirror) Receive(messages iter.Seq[*Message]) (err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for message := range messages {
		p := m.publisher(message.Stream)
		if p == nil {
			continue
		}
		p.notice.Authority, p.spoke = message.Authority, p.spoke || !message.Request
		switch {
		case p != m.followed:
			m.overhear(p, message)
		case m.state != InStep:
			p.backlog.add(message, maxBacklog)
		case message.ID >= m.next:
			if m.next = message.ID + 1; !message.Request {
				err = m.Table.Apply(message.Data)
			}
		}
		if err != nil {
			break
		}
	}
	return err
}

// Review changes to another publisher if it is time, and returns when it is next
// due. It is also due after each of Notice, Interrupt and Receive.
func (m *Mirror) Review(now time.Duration) (time.Duration, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	next := control.Never
	for _, p := range m.publishers {
		if turn := m.turnOf(p); turn > now {
			next = min(next, turn)
		} else {
			return now, m.follow(p)
		}
	}
	for _, p := range m.publishers {
		if p != m.followed && p.spoke && !p.reported && m.turnOf(p) == control.Never {
			p.reported = true
			m.Ignored(p.notice.From)
		}
	}
	return next, nil
}

// Close has a fetch leave the table alone, once the call in progress returns.
func (m *Mirror) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.become(Stale, nil)
}

func (m *Mirror) publisher(stream uint64) *publisher {
	if f := m.followed; f != nil && f.notice.Stream == stream {
		return f
	}
	if i := slices.IndexFunc(m.publishers, func(p *publisher) bool { return p.notice.Stream == stream }); i >= 0 {
		return m.publishers[i]
	}
	return nil
}

func (m *Mirror) begin(p *publisher, gap *control.Envelope, now time.Duration) error {
	if p == nil {
		p = new(publisher)
	}
	if !slices.Contains(m.publishers, p) {
		m.publishers = append(m.publishers, p)
	}
	p.notice, p.presence, p.since, p.backlog = *gap, live, now, backlogFrom(gap.End)
	switch f := m.followed; {
	case p == f: // whatever ended the last session may have ended a snapshot too
		if p.hasSnapshots() && m.continues(p) {
			m.Tell(p.request(header(m.next - 1)))
		}
		return m.follow(p)
	case f != nil && f.presence == live && f.notice.Sender == gap.Sender:
		f.rival = max(f.rival, p.lane())
	}
	return nil
}

func (m *Mirror) end(p *publisher, how presence, now time.Duration) {
	p.presence, p.since = how, now
	m.forget(p)
	// A snapshot that was asked for may still come from a group that is closing.
	if p == m.followed && m.state == Asking {
		m.become(Stale, nil)
	}
}

func (m *Mirror) forget(p *publisher) {
	m.publishers = slices.DeleteFunc(m.publishers, func(other *publisher) bool { return other == p })
}

// overhear sets a message aside if it could not be had again when its turn comes.
func (m *Mirror) overhear(p *publisher, message *Message) {
	if m.eligible(p) && (!p.hasSnapshots() || m.continues(p)) {
		p.backlog.add(message, maxBacklog/len(m.publishers))
	} else {
		p.backlog = backlogFrom(message.ID + 1)
	}
}

// follow joins the table to a session of p.
func (m *Mirror) follow(p *publisher) error {
	continues := m.continues(p)
	if f := m.followed; f != nil && f != p {
		f.backlog = backlog{} // only a snapshot can bring the table back to it
		if f.notice.Authority.Active && f.notice.From != p.notice.From {
			m.forget(f) // the last active is only finishing
		}
	}
	m.followed = p
	switch {
	case continues:
	case p.hasSnapshots():
		m.ask()
		return nil
	case p.backlog.first == 1:
		m.Table.Reset()
	default:
		missed := &MissedError{p.notice}
		if missed.End = p.backlog.first; missed.First >= missed.End { // it goes on from another's messages
			missed.First = 1
		}
		return missed
	}
	m.become(InStep, nil)
	m.Table.Synced(p.backlog.first - 1)
	m.next = p.backlog.end
	for message := range p.backlog.take(0) {
		if err := m.Table.Apply(message); err != nil {
			return err
		}
	}
	return nil
}

func (m *Mirror) ask() {
	token := m.Random()
	m.become(Asking, &Fetch{Request: m.followed.request(binary.BigEndian.AppendUint64(nil, token)), mirror: m, token: token})
}

func (m *Mirror) become(state State, fetch *Fetch) {
	if m.fetch != nil {
		m.fetch.void.Store(true)
	}
	m.state, m.fetch = state, fetch
}
