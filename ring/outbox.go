package ring

import "sync/atomic"

// OutboxWords are what the two sides of an outbox share beside its bytes.
// They hold no pointer, so they can lie in memory that processes share.
// Positions count bytes from the start, and never wrap.
type OutboxWords struct {
	// head is where the writer has published to. The reader sets shutBit in
	// it, which fixes the end exactly: a message is either before it or refused.
	head atomic.Uint64
	_    [56]byte

	// Flush is set by the writer: it waits for the messages below this id.
	Flush atomic.Uint64
	_     [56]byte

	// The reader writes the rest.
	tail atomic.Uint64
	// Settled is the id below which every message is consumed or written off.
	Settled atomic.Uint64
	_       [48]byte

	// bell is the head at which the writer must kick the reader.
	bell atomic.Uint64
	// State means what the two sides agree.
	State atomic.Uint32
	_     [52]byte
}

const shutBit = 1 << 63

// An Outbox is a ring of bytes from an application to the engine. One side
// uses a [Writer] on it and the other a [Reader].
type Outbox struct {
	*OutboxWords
	Bytes []byte // a power of two of them
	// Preface holds the first bytes, if it has any. It lets an outbox begin with more
	// than its ring could hold.
	Preface []byte
}

// NewOutbox returns an outbox in ordinary memory. Its size is a power of two.
func NewOutbox(size int) Outbox {
	return Outbox{OutboxWords: new(OutboxWords), Bytes: make([]byte, size)}
}

func (o *Outbox) from(position uint64) []byte {
	if position < uint64(len(o.Preface)) {
		return o.Preface[position:]
	}
	return o.Bytes[position&uint64(len(o.Bytes)-1):]
}

// ReadAt fills b with the bytes from a position on.
func (o *Outbox) ReadAt(b []byte, position uint64) {
	for done := 0; done < len(b); {
		done += copy(b[done:], o.from(position+uint64(done)))
	}
}

// WriteAt puts b at a position.
func (o *Outbox) WriteAt(b []byte, position uint64) {
	for done := 0; done < len(b); {
		done += copy(o.from(position+uint64(done)), b[done:])
	}
}

// A Writer is the application's side of an [Outbox].
type Writer struct {
	Outbox
	published, written uint64
}

// Written returns the position of the next byte.
func (w *Writer) Written() uint64 { return w.written }

// Limit returns the position up to which there is room.
func (w *Writer) Limit() uint64 { return w.tail.Load() + uint64(len(w.Bytes)) }

// Contiguous returns the memory of the next n bytes, which must fit, or nil if
// they wrap around. Advance makes them count as written.
func (w *Writer) Contiguous(n int) []byte {
	if b := w.from(w.written); len(b) >= n {
		return b[:n:n]
	}
	return nil
}

// Advance counts n bytes as written.
func (w *Writer) Advance(n int) { w.written += uint64(n) }

// Write appends b, which must fit.
func (w *Writer) Write(b []byte) {
	w.WriteAt(b, w.written)
	w.Advance(len(b))
}

// Publish shows the reader what was written. If the outbox is shut, it
// discards that and returns false.
func (w *Writer) Publish() bool {
	if !w.head.CompareAndSwap(w.published, w.written) {
		w.written = w.published
		return false
	}
	w.published = w.written
	return true
}

// BellRung reports whether the reader wants a kick for what is published.
func (w *Writer) BellRung() bool { return w.published >= w.bell.Load() }

// A Reader is the engine's side of an [Outbox]. It keeps its own cursors and
// checks the writer's, so no writer can lead it astray.
type Reader struct {
	Outbox
	// Shared makes Peek copy, so that the bytes cannot change once checked.
	Shared bool

	position, end uint64
	shut          bool
}

// Refresh looks for newly published bytes. It returns false if the writer's
// cursor is impossible.
func (r *Reader) Refresh() bool { return r.shut || r.accept(r.head.Load()) }

func (r *Reader) accept(head uint64) bool {
	if head < r.end || head > max(r.position, uint64(len(r.Preface)))+uint64(len(r.Bytes)) {
		return false
	}
	r.end = head
	return true
}

// Shut makes every later Publish fail. Len is then all that will ever come.
func (r *Reader) Shut() {
	if !r.shut {
		r.shut = true
		r.accept(r.head.Or(shutBit))
	}
}

// Len returns the number of unread bytes that the last Refresh found.
func (r *Reader) Len() int { return int(r.end - r.position) }

// Peek returns as many unread bytes as there are and scratch could hold. It
// copies them to scratch only if it must.
func (r *Reader) Peek(scratch []byte) []byte {
	n := min(r.Len(), len(scratch))
	if b := r.from(r.position); len(b) >= n && !r.Shared {
		return b[:n]
	}
	r.CopyTo(scratch[:n])
	return scratch[:n]
}

// CopyTo fills b from the unread bytes, of which there must be enough.
func (r *Reader) CopyTo(b []byte) { r.ReadAt(b, r.position) }

// Skip counts n bytes as read.
func (r *Reader) Skip(n int) { r.position += uint64(n) }

// Release gives the writer the room that Skip made, and reports if there was any.
func (r *Reader) Release() bool { return r.tail.Swap(r.position) != r.position }

// RingAt asks for a kick once there are n unread bytes. It returns false if
// there already are, for then the writer may not have seen the request.
func (r *Reader) RingAt(n int) bool {
	r.bell.Store(r.position + uint64(n))
	return r.Refresh() && r.Len() < n
}
