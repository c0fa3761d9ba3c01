package midplane

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"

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
// given up that role it fails with [ErrNotActive], unless it is [AsProcessor].
type Sender struct {
	node      *Node
	backend   backend.Sender
	words     atomic.Pointer[ring.OutboxWords] // each daemon has its own
	kind      inspect.StreamKind
	quiet     bool // the node's own, or expendable: its losses are not the application's concern
	snapshots *snapshotter
	spread    *spread // of a connection to any instance
	limit     int     // on a message's size

	// All writing is done under mu, and no waiting. A send that must wait for room, or
	// a claim, first sets held, which keeps other writers out until it has finished.
	mu       sync.Mutex
	producer handle.Producer
	open     bool   // a group's members have joined
	first    uint64 // the first id, once it is open
	held     bool
	released backend.Bell // when held is cleared

	room     int // that is waited for
	hasRoom  func() bool
	claimed  []byte // with room for its prefix
	inPlace  bool
	overflow []byte // for a claim that would wrap

	closing sync.Once
	life    context.Context // ends once Close has shut the stream
	endLife context.CancelFunc
}

func (n *Node) openSender(ctx context.Context, spec control.SenderSpec, changes ...Option) (*Sender, error) {
	o := options{SenderSpec: spec, quiet: spec.Transient}
	for _, change := range changes {
		change(&o)
	}
	spec = o.SenderSpec
	spec.PID = os.Getpid()
	if spec.Snapshots != 0 && (o.snapshots.Lock == nil || o.snapshots.Capture == nil) {
		return nil, errors.New("midplane: a snapshot source needs both Lock and Capture")
	}
	if err := cmp.Or(o.misfit, spec.Check()); err != nil {
		return nil, err
	}
	s := &Sender{node: n, kind: spec.Kind, quiet: o.quiet}
	b, err := n.backend.OpenSender(ctx, spec, (*writer)(s))
	if err != nil {
		return nil, err
	}
	if s.limit, err = n.messageLimit(&spec); err != nil {
		b.Shut()
		b.Close()
		return nil, err
	}
	s.backend = b
	s.life, s.endLife = context.WithCancel(context.Background())
	s.hasRoom = func() bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.mayWrite()
	}
	if spec.Target == Any && spec.Prefer.Addr == 0 {
		s.spread = &spread{spec: spec}
	}
	if spec.Snapshots != 0 {
		if err := s.serveSnapshots(ctx, o.snapshots, &spec); err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	if err := n.track(s); err != nil {
		return nil, err
	}
	return s, nil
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

func (s *Sender) state() uint32 { return s.words.Load().State.Load() }

func (s *Sender) is(state uint32) bool { return s.state()&state != 0 }

// unsettled returns the first message that is neither consumed nor written off.
func (s *Sender) unsettled() uint64 { return s.words.Load().Settled.Load() }

// Wait returns why the sender takes no more messages, once that is so: it has been
// closed, its role is lost, or whatever else a Send would say.
func (s *Sender) Wait(ctx context.Context) error {
	if err := s.backend.Wait(ctx, func() bool { return s.is(control.StateShut) }); err != nil {
		return err
	}
	return s.whyShut()
}

// Send queues a copy of message, waiting for room if need be. A lone message
// leaves at once; in a burst, messages share frames. If Send fails, no part of
// the message is delivered.
func (s *Sender) Send(ctx context.Context, message []byte) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	s.mu.Lock()
	if s.open && !s.held && len(message) <= min(s.limit, control.MaxInline) && s.producer.Put(message) == nil {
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
	return s.write(ctx, message, marking)
}

// TrySend is like Send, but returns [ErrWouldBlock] where Send would wait: for
// room, for a group's members, or behind a claim. The message must fit in the send queue.
func (s *Sender) TrySend(message []byte) error {
	if err := tooLarge(len(message), min(s.limit, len(s.producer.Bytes)*15/16)); err != nil {
		return err
	}
	if s.is(control.StateShut) {
		return s.whyShut()
	}
	s.mu.Lock()
	if s.noteOpen(); !s.open || s.held || !s.producer.Fits(handle.WholeRoom(len(message), control.Marking{})) {
		s.mu.Unlock()
		s.backend.Kick()
		return ErrWouldBlock
	}
	_, err := s.write(context.Background(), message, control.Marking{})
	return err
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
	if err := s.awaitRoom(ctx, room, false); err != nil {
		return nil, s.end(err, false)
	}
	defer s.mu.Unlock()
	s.held, s.claimed = true, s.producer.Contiguous(room)
	if s.inPlace = s.claimed != nil; !s.inPlace {
		s.overflow = append(s.overflow[:0], make([]byte, room)...)
		s.claimed = s.overflow[:room:room]
	}
	return s.claimed[wire.PrefixSize:], nil
}

// Commit sends the first size bytes of the claim.
func (s *Sender) Commit(size int) error {
	s.mu.Lock()
	record := s.claimed
	if s.claimed = nil; record == nil {
		s.mu.Unlock()
		return errors.New("midplane: Commit without Claim")
	}
	switch claimed := len(record) - wire.PrefixSize; {
	case size < 0 || size > claimed:
		s.release()
		return fmt.Errorf("midplane: cannot commit %d bytes of a claim of %d", size, claimed)
	case s.inPlace:
		return s.end(s.producer.Commit(record[:wire.PrefixSize+size]), false)
	}
	return s.end(s.producer.Put(record[wire.PrefixSize:][:size]), false)
}

// Abort gives up the claim, if there is one. Where goroutines share the sender,
// end each claim just once: after that, the claim may be another's.
func (s *Sender) Abort() {
	if s.mu.Lock(); s.claimed == nil {
		s.mu.Unlock()
		return
	}
	s.claimed = nil
	s.release()
}

func tooLarge(size, limit int) error {
	if size > limit {
		return fmt.Errorf("%w: %d bytes, where the limit is %d: split it", ErrTooLarge, size, limit)
	}
	return nil
}

// begin locks mu, once a group's members have joined and no other writer holds the
// sender. Unless it fails, end or release must follow.
func (s *Sender) begin(ctx context.Context, size, limit int) error {
	if err := errors.Join(tooLarge(size, limit), ctx.Err()); err != nil {
		return err
	}
	if err := s.awaitOpen(ctx); err != nil {
		return err
	}
	if !s.lockUnlessHeld() && s.released.Wait(ctx, s.life, s.lockUnlessHeld) != nil {
		if err := ctx.Err(); err != nil {
			return err
		}
		return s.whyShut()
	}
	s.noteOpen()
	return nil
}

func (s *Sender) lockUnlessHeld() bool {
	if s.mu.Lock(); s.held {
		s.mu.Unlock()
		return false
	}
	return true
}

// release unlocks mu, and lets the next writer in.
func (s *Sender) release() {
	s.held = false
	s.mu.Unlock()
	s.released.Ring()
}

// end is release, and then what is too slow to do under mu: it kicks the engine,
// and explains a failure.
func (s *Sender) end(failure error, kick bool) error {
	last, kick := s.producer.Last, kick || s.producer.BellRung()
	if s.release(); kick {
		s.backend.Kick()
	}
	switch {
	case failure == nil:
		return nil
	case errors.Is(failure, handle.ErrShut):
		return s.whyShut()
	}
	return s.shortfall(last, failure)
}

// noteOpen must be called under mu. Once a group is open, and before anything is
// written to it, what is settled is where its ids begin.
func (s *Sender) noteOpen() {
	if !s.open && s.is(control.StateOpen) {
		s.open, s.first = true, s.unsettled()
		s.producer.Last = s.first - 1
	}
}

func (s *Sender) hasSent() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open && s.producer.Last >= s.first
}

// lastID returns the id of the last message that is whole in the queue.
func (s *Sender) lastID() uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.noteOpen()
	return s.producer.Last
}

// write follows begin, and ends what that began. It returns the message's id.
func (s *Sender) write(ctx context.Context, message []byte, marking control.Marking) (id uint64, err error) {
	id, inline := s.producer.Last+1, handle.Inline(len(message), marking)
	if !inline {
		err = s.writeChunks(ctx, message, marking)
	} else if err = s.awaitRoom(ctx, wire.PrefixSize+len(message), false); err == nil {
		err = s.producer.Put(message)
	}
	return id, s.end(err, !inline)
}

func (s *Sender) writeChunks(ctx context.Context, message []byte, marking control.Marking) error {
	for offset := 0; ; {
		next, room, err := s.producer.PutChunks(message, marking, offset)
		if !errors.Is(err, handle.ErrFull) {
			return err
		}
		offset = next
		if err := s.awaitRoom(ctx, room, true); err != nil {
			if offset > 0 {
				s.producer.Abort()
			}
			return err
		}
	}
}

// awaitRoom must be called under mu, which it lets go of while it waits.
func (s *Sender) awaitRoom(ctx context.Context, room int, kick bool) (err error) {
	if s.room = room; !s.mayWrite() {
		s.held = true
		if s.mu.Unlock(); kick {
			s.backend.Kick()
		}
		err = s.backend.Wait(ctx, s.hasRoom)
		s.mu.Lock()
	}
	if err == nil && s.is(control.StateShut) {
		return handle.ErrShut
	}
	return err
}

func (s *Sender) mayWrite() bool { return s.producer.Fits(s.room) || s.is(control.StateShut) }

func (s *Sender) whyShut() error {
	if _, err := s.backend.Report(); err != nil {
		return err
	}
	return ErrClosed
}
