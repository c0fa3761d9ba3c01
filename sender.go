package midplane

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A Sender sends one stream of messages, which have ids from 1. It is safe for
// concurrent use.
//
// While its processor is active it sends as the active. Once the processor has
// given up that role it fails with [ErrNotActive].
type Sender struct {
	node      *Node
	backend   backend.Sender
	words     *ring.OutboxWords
	kind      inspect.StreamKind
	quiet     bool // the node's own, whose losses are not the application's concern
	snapshots *snapshotter
	limit     int // on a message's size

	// Most sends finish under mu. One that must wait, or a claim, sets held and
	// goes on without it, so that others can still be cancelled.
	mu       sync.Mutex
	producer handle.Producer
	open     bool // a group's members have joined
	held     bool
	released chan struct{} // closed when held is cleared, if anyone waits for that
	last     uint64        // the producer's, while held

	// These belong to whoever set held.
	room     int // that is waited for
	hasRoom  func() bool
	claimed  []byte // with room for its prefix
	inPlace  bool
	overflow []byte // for a claim that would wrap

	closing sync.Once
	closed  chan struct{}
}

func (n *Node) openSender(spec control.SenderSpec, changes []Option) (*Sender, error) {
	o := options{SenderSpec: spec}
	for _, change := range changes {
		change(&o)
	}
	spec = o.SenderSpec
	spec.PID = os.Getpid()
	if spec.Snapshots != 0 && (o.snapshots.Lock == nil || o.snapshots.Capture == nil) {
		return nil, errors.New("midplane: a snapshot source needs both Lock and Capture")
	}
	if err := spec.Check(); err != nil {
		return nil, err
	}
	b, err := n.backend.OpenSender(spec)
	if err != nil {
		return nil, err
	}
	limit, err := n.messageLimit(&spec)
	if err != nil {
		b.Shut()
		b.Close()
		return nil, err
	}
	s := &Sender{node: n, backend: b, words: b.Outbox().OutboxWords, closed: make(chan struct{}),
		kind: spec.Kind, quiet: o.quiet, limit: limit, producer: handle.NewProducer(b.Outbox())}
	s.hasRoom = func() bool { return s.producer.Fits(s.room) || s.is(control.StateShut) }
	if spec.Snapshots != 0 {
		if err := s.serveSnapshots(o.snapshots, spec.Snapshots); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	if err := n.track(s); err != nil {
		return nil, err
	}
	return s, nil
}

// connectQuietly opens a connection for the node's own use.
func (n *Node) connectQuietly(to Addr, service string, changes ...Option) (*Sender, error) {
	return n.Connect(to, service, append(changes, func(o *options) { o.quiet = true })...)
}

func (n *Node) messageLimit(spec *control.SenderSpec) (int, error) {
	if spec.Kind != inspect.Datagram {
		return MaxMessage, nil
	}
	status, err := n.Status()
	mtu := wire.MaxMTU
	for _, plane := range status.Planes {
		mtu = min(mtu, plane.MTU)
	}
	return mtu - wire.DatagramOverhead(spec.Name) - wire.PrefixSize, err
}

func (s *Sender) is(state uint32) bool { return s.words.State.Load()&state != 0 }

// Send queues a copy of message, waiting for room if need be. A lone message
// leaves at once; in a burst, messages share frames. If Send fails, no part of
// the message is delivered.
func (s *Sender) Send(ctx context.Context, message []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	if s.open && !s.held && len(message) <= min(s.limit, control.MaxInline) && s.producer.Put(message) == handle.Done {
		kick := s.producer.BellRung()
		s.mu.Unlock()
		if kick {
			s.backend.Kick()
		}
		return nil
	}
	s.mu.Unlock()
	return s.SendPriority(ctx, message, Normal)
}

// SendPriority is like Send. A message with a priority above [Normal] keeps its
// place in the stream, but leaves at once, and may be acknowledged at once.
func (s *Sender) SendPriority(ctx context.Context, message []byte, priority Priority) error {
	if priority > Urgent {
		return fmt.Errorf("midplane: a priority must be at most %d", Urgent)
	}
	_, err := s.sendMarked(ctx, message, control.Marking{Priority: priority})
	return err
}

// sendMarked returns the message's id.
func (s *Sender) sendMarked(ctx context.Context, message []byte, marking control.Marking) (uint64, error) {
	if err := s.begin(ctx, len(message), s.limit); err != nil {
		return 0, err
	}
	defer s.release()
	err := s.write(ctx, message, marking)
	return s.producer.Last, err
}

// TrySend is like Send, but returns [ErrWouldBlock] where Send would wait. The
// message must fit in the send queue.
func (s *Sender) TrySend(message []byte) error {
	if err := tooLarge(len(message), min(s.limit, len(s.producer.Bytes)*15/16)); err != nil {
		return err
	}
	if _, ok := s.tryHold(); !ok {
		return ErrWouldBlock
	}
	defer s.release()
	switch {
	case s.is(control.StateShut):
		return s.whyShut()
	case !s.open || !s.producer.Fits(handle.WholeRoom(len(message), control.Marking{})):
		s.backend.Kick()
		return ErrWouldBlock
	}
	return s.write(context.Background(), message, control.Marking{})
}

// Claim returns size bytes of the send queue, at most [MaxClaim], to write a
// message in place. Nothing else can be sent until Commit or Abort.
func (s *Sender) Claim(ctx context.Context, size int) ([]byte, error) {
	if size < 0 {
		return nil, fmt.Errorf("midplane: cannot claim %d bytes", size)
	}
	if err := s.begin(ctx, size, min(s.limit, MaxClaim)); err != nil {
		return nil, err
	}
	room := wire.PrefixSize + size
	if err := s.awaitRoom(ctx, room); err != nil {
		s.release()
		return nil, err
	}
	s.claimed = s.producer.Contiguous(room)
	if s.inPlace = s.claimed != nil; !s.inPlace {
		s.overflow = append(s.overflow[:0], make([]byte, room)...)
		s.claimed = s.overflow[:room:room]
	}
	return s.claimed[wire.PrefixSize:], nil
}

// Commit sends the first size bytes of the claim.
func (s *Sender) Commit(size int) error {
	if s.claimed == nil {
		return errors.New("midplane: Commit without Claim")
	}
	defer s.Abort()
	if claimed := len(s.claimed) - wire.PrefixSize; size < 0 || size > claimed {
		return fmt.Errorf("midplane: cannot commit %d bytes of a claim of %d", size, claimed)
	}
	record := s.claimed[:wire.PrefixSize+size]
	if s.inPlace {
		return s.written(s.producer.Commit(record), false)
	}
	return s.written(s.producer.Put(record[wire.PrefixSize:]), false)
}

// Abort gives up the claim, if there is one. Where goroutines share the sender,
// end each claim just once: after that, the claim may be another's.
func (s *Sender) Abort() {
	if s.claimed != nil {
		s.claimed = nil
		s.release()
	}
}

func tooLarge(size, limit int) error {
	if size > limit {
		return fmt.Errorf("%w: %d bytes, where the limit is %d: split it", ErrTooLarge, size, limit)
	}
	return nil
}

// begin makes the caller the only writer, once a group's members have joined.
func (s *Sender) begin(ctx context.Context, size, limit int) error {
	if err := errors.Join(tooLarge(size, limit), ctx.Err()); err != nil {
		return err
	}
	if err := s.awaitOpen(ctx); err != nil {
		return err
	}
	for {
		released, ok := s.tryHold()
		if ok {
			return nil
		}
		select {
		case <-released:
		case <-s.closed:
			return s.whyShut()
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

func (s *Sender) awaitOpen(ctx context.Context) error {
	if s.is(control.StateOpen) {
		return nil
	}
	s.backend.Kick()
	return s.awaitMembers(ctx, control.StateOpen)
}

// noteOpen must be called under mu. Once a group is open, and before anything is
// written to it, what is settled is where its ids begin.
func (s *Sender) noteOpen() {
	if !s.open && !s.held && s.is(control.StateOpen) {
		s.open, s.producer.Last = true, s.words.Settled.Load()-1
	}
}

// tryHold sets held, or returns a channel that is closed when it is worth
// trying again.
func (s *Sender) tryHold() (<-chan struct{}, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.noteOpen(); !s.held {
		s.held, s.last = true, s.producer.Last
		return nil, true
	}
	if s.released == nil {
		s.released = make(chan struct{})
	}
	return s.released, false
}

func (s *Sender) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.held = false
	if s.released != nil {
		close(s.released)
		s.released = nil
	}
}

// lastID returns the id of the last message that a call has finished sending.
func (s *Sender) lastID() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.noteOpen(); s.held {
		return s.last
	}
	return s.producer.Last
}

func (s *Sender) write(ctx context.Context, message []byte, marking control.Marking) error {
	if handle.Inline(len(message), marking) {
		if err := s.awaitRoom(ctx, wire.PrefixSize+len(message)); err != nil {
			return err
		}
		return s.written(s.producer.Put(message), false)
	}
	for offset := 0; ; {
		var room int
		var result handle.Result
		if offset, room, result = s.producer.PutChunks(message, marking, offset); result != handle.Full {
			return s.written(result, true)
		}
		s.backend.Kick()
		if err := s.awaitRoom(ctx, room); err != nil {
			if offset > 0 {
				s.producer.Abort()
				s.backend.Kick()
			}
			return err
		}
	}
}

func (s *Sender) written(result handle.Result, kick bool) error {
	if result != handle.Done {
		return s.whyShut()
	}
	if kick || s.producer.BellRung() {
		s.backend.Kick()
	}
	return nil
}

func (s *Sender) awaitRoom(ctx context.Context, room int) error {
	if s.room = room; !s.hasRoom() {
		if err := s.backend.Wait(ctx, s.hasRoom); err != nil {
			return s.shortfall(s.producer.Last, err)
		}
	}
	if s.is(control.StateShut) {
		return s.whyShut()
	}
	return nil
}

func (s *Sender) whyShut() error {
	if _, err := s.backend.Report(); err != nil {
		return err
	}
	return ErrClosed
}
