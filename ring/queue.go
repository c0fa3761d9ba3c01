package ring

import "sync/atomic"

// cacheLine pads apart words that different cores write.
type cacheLine [64]byte

// A Queue is a bounded, lock-free queue with one producer and one consumer.
type Queue[T any] struct {
	slots []T
	_     cacheLine
	head  atomic.Uint32 // written by the producer
	_     cacheLine
	tail  atomic.Uint32 // written by the consumer
}

// NewQueue returns a queue of the given size, which must be a power of two.
func NewQueue[T any](size int) *Queue[T] { return &Queue[T]{slots: make([]T, size)} }

// Push appends a copy of item, unless the queue is full.
func (q *Queue[T]) Push(item *T) bool {
	head := q.head.Load()
	if int(head-q.tail.Load()) == len(q.slots) {
		return false
	}
	*q.slot(head) = *item
	q.head.Store(head + 1)
	return true
}

// Pop moves the oldest item into item, unless the queue is empty.
func (q *Queue[T]) Pop(item *T) bool {
	tail := q.tail.Load()
	if tail == q.head.Load() {
		return false
	}
	var zero T
	*item, *q.slot(tail) = *q.slot(tail), zero
	q.tail.Store(tail + 1)
	return true
}

func (q *Queue[T]) slot(index uint32) *T { return &q.slots[index&uint32(len(q.slots)-1)] }
