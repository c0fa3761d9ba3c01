package snapshot

import (
	"encoding/binary"
	"fmt"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

const (
	// ReviewEvery is how often a source with transfers wants Review.
	ReviewEvery = pause / 4
	// Each transfer that is sending has a copy of the state. Only maxMoving are begun
	// at a time, but those whose mirrors have taken nothing for pause do not count.
	maxMoving, maxCopies = 4, 16
	pause                = time.Second
	// A mirror that takes nothing for patience loses its copy. That cannot be told
	// from a slow function, so its processor gets twice as long each time.
	patience     = time.Minute
	maxDoublings = 16
)

// A Group is the stream that a source gives snapshots of.
type Group interface {
	// Settled reports whether every member has finished with a message.
	Settled(id uint64) bool
	// Forgive forgets what a member has lost of the messages below end.
	Forgive(member wire.Addr, end uint64)
	// Carry sends a transfer's Parts, in its own time.
	Carry(*Transfer) Carrier
}

// A Carrier is the connection of one transfer. Its methods must not wait.
type Carrier interface {
	// Progress returns the id of the last message sent, and the id below which they
	// are settled. The state has the bits of the outbox's, and is read last.
	Progress() (sent, settled uint64, state uint32)
	// Interrupt leaves the parts, and sends an empty message in their place.
	Interrupt()
	// Release leaves the parts, and closes the connection.
	Release()
}

// A phase is how far a transfer has come. Any but the last ends early if the
// mirror goes away. A receipt is a transfer that begins as settling.
//
//	queued --> sending --> confirming --> settling --> finished
//	              '--> interrupted
type phase uint8

const (
	queued      phase = iota
	sending           // it has a copy of the state
	interrupted       // its mirror will ask again when it wakes
	confirming        // its mirror has yet to consume the end
	settling          // only what the other members have settled too can be forgiven
	finished
)

// A Transfer is one snapshot, on its way to one mirror.
type Transfer struct {
	source *Source
	to     wire.Addr
	token  uint64

	phase    phase
	carrier  Carrier
	covered  uint64 // the last message that a whole snapshot makes good
	parts    uint64 // in all, once that is known
	settled  uint64
	tookAt   time.Duration // when its mirror last took a part, or zero
	movedAt  time.Duration // that, or when it last had none to take
	patience time.Duration
}

// A Source serves one group's snapshots.
type Source struct {
	Group Group

	mu        sync.Mutex
	transfers []*Transfer // the oldest first
	doublings map[wire.Addr]int
}

// Receive takes a message that came to the group's service. It must not be
// consumed before, since a mirror then goes on to consume the group's messages.
func (s *Source) Receive(from wire.Addr, message []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if covered, ok := parseHeader(message); ok {
		s.transfers = append(s.transfers, &Transfer{source: s, to: from, phase: settling, covered: covered})
	} else if len(message) == tokenSize {
		token := binary.BigEndian.Uint64(message)
		if !slices.ContainsFunc(s.transfers, func(t *Transfer) bool { return t.token == token }) {
			s.transfers = append(s.transfers, &Transfer{source: s, to: from, token: token})
		}
	}
}

// Review moves the transfers on, and reports whether any is left. It is due
// whenever one may have moved.
func (s *Source) Review(now time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	moving, copies := 0, 0
	for _, t := range s.transfers { // the queued come last
		if t.phase == queued && moving < maxMoving && copies < maxCopies {
			t.begin(now)
		}
		if t.review(now); t.phase == sending {
			if copies++; now-t.movedAt < pause {
				moving++
			}
		}
	}
	s.transfers = slices.DeleteFunc(s.transfers, func(t *Transfer) bool { return t.phase == finished })
	return len(s.transfers) > 0
}

// Pending reports whether a flush has any transfer to wait for. It returns apart
// the processors whose mirrors have outlasted their patience.
func (s *Source) Pending(now time.Duration) (waiting bool, stalled []wire.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.transfers {
		if (t.phase == interrupted || t.phase == confirming) && now-t.movedAt >= t.patience {
			stalled = append(stalled, t.to)
		} else {
			waiting = true
		}
	}
	return waiting, stalled
}

// Unfinished returns the processors that transfers are for, and when a mirror last
// took a part of one, or zero.
func (s *Source) Unfinished() (to []wire.Addr, tookAt time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.transfers {
		to, tookAt = append(to, t.to), max(tookAt, t.tookAt)
	}
	return to, tookAt
}

// Close gives up every transfer.
func (s *Source) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, t := range s.transfers {
		t.finish()
	}
	s.transfers = nil
}

func (t *Transfer) begin(now time.Duration) {
	t.phase, t.movedAt, t.patience = sending, now, patience<<t.source.doublings[t.to]
	t.carrier = t.source.Group.Carry(t)
}

func (t *Transfer) review(now time.Duration) {
	if t.phase != queued && t.phase != settling {
		t.watch(now)
	}
	if t.phase == settling && t.source.Group.Settled(t.covered) {
		t.source.Group.Forgive(t.to, t.covered+1)
		t.finish()
	}
}

func (t *Transfer) watch(now time.Duration) {
	sent, settled, state := t.carrier.Progress()
	if settled > max(t.settled, 1) {
		t.tookAt = now
	}
	if settled != t.settled || settled > sent {
		t.settled, t.movedAt = settled, now
	}
	switch {
	case t.phase == confirming && settled > t.parts && state&control.StateLossy == 0:
		t.confirm()
	case state&(control.StateLossy|control.StateEnded) != 0:
		t.finish()
	case t.phase == sending && now-t.movedAt >= t.patience:
		t.interrupt()
	}
}

func (t *Transfer) interrupt() {
	s := t.source
	if s.doublings == nil {
		s.doublings = map[wire.Addr]int{}
	}
	t.phase, s.doublings[t.to] = interrupted, min(s.doublings[t.to]+1, maxDoublings)
	t.carrier.Interrupt()
}

func (t *Transfer) confirm() {
	t.phase = settling
	delete(t.source.doublings, t.to)
}

func (t *Transfer) finish() {
	if t.carrier != nil {
		t.carrier.Release()
	}
	t.phase = finished
}

// Connection returns the connection that the transfer goes by.
func (t *Transfer) Connection() control.SenderSpec { return connection(t.to, t.token) }

// Parts returns the messages of a snapshot that covers the group's up to that id.
// Each is valid until the next.
func (t *Transfer) Parts(covered uint64, items iter.Seq[[]byte]) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		part := header(covered)
		if !yield(part) {
			return
		}
		count, last := uint64(1), []byte{partEnd}
		for item := range items {
			if len(item) >= wire.MaxMessage {
				const failure = "%can item has %d bytes, where the limit is %d: split it"
				covered, last = 0, fmt.Appendf(nil, failure, partFailure, len(item), wire.MaxMessage-1)
				break
			}
			if count, part = count+1, append(append(part[:0], partItem), item...); !yield(part) {
				return
			}
		}
		items = nil // the last part may wait long for room
		if t.conclude(count+1, covered) {
			yield(last)
		}
	}
}

// conclude comes before the last part is sent, since the mirror may go as soon as it has that.
func (t *Transfer) conclude(parts, covered uint64) bool {
	t.source.mu.Lock()
	defer t.source.mu.Unlock()
	if t.phase == sending {
		t.phase, t.parts, t.covered = confirming, parts, covered
	}
	return t.phase == confirming
}
