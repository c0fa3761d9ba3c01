package workload

import (
	"encoding/binary"
	"fmt"
	"time"
)

// A message starts with as much of this as it has room for, little-endian: 56
// bits of sequence number, 8 of the sender's index, and 64 of the time at which
// it was due. The rest is filler. A message of another length ends the stream.
const (
	StampSize = 16

	LabelSize   = 8
	senderShift = 56
)

// A source makes one sender's messages.
type source struct {
	buffer []byte // never shorter than a stamp
	size   int
	label  uint64
	sent   int
}

// newSource returns that of one of a worker's goroutines, which counts as a sender.
func newSource(job Job, goroutine int) *source {
	sender := job.Self*job.Shape.Sources() + goroutine
	return &source{buffer: make([]byte, max(job.Size, StampSize)), size: job.Size, label: uint64(sender) << senderShift}
}

func (s *source) next(due time.Duration) []byte {
	binary.LittleEndian.PutUint64(s.buffer, s.label+uint64(s.sent))
	binary.LittleEndian.PutUint64(s.buffer[LabelSize:], uint64(due))
	s.sent++
	return s.buffer[:s.size]
}

func (s *source) end() []byte {
	if s.size == 1 {
		return s.buffer[:2]
	}
	return s.buffer[:1]
}

func labelOf(message []byte) uint64 { return binary.LittleEndian.Uint64(message) }

func dueOf(message []byte) time.Duration {
	return time.Duration(binary.LittleEndian.Uint64(message[LabelSize:]))
}

// A checker verifies that each sender's messages come once and in order.
type checker struct {
	partial  bool     // some are lost, or go to other receivers
	expected []uint64 // the next label, by sender
	received int
}

func newChecker(job Job) *checker {
	c := &checker{partial: job.Unreliable || job.Shape.Spreads(), expected: make([]uint64, job.Senders*job.Shape.Sources())}
	for sender := range c.expected {
		c.expected[sender] = uint64(sender) << senderShift
	}
	return c
}

func (c *checker) check(message []byte) error {
	var label uint64
	if len(message) >= LabelSize {
		label = labelOf(message)
	} else {
		// What did not fit is taken on trust; the final count covers it.
		var whole [LabelSize]byte
		binary.LittleEndian.PutUint64(whole[:], c.expected[0])
		copy(whole[:], message)
		label = labelOf(whole[:])
	}
	sender := label >> senderShift
	if sender >= uint64(len(c.expected)) {
		return fmt.Errorf("message %#x is from no known sender", label)
	}
	if want := c.expected[sender]; label != want {
		if !c.partial {
			return fmt.Errorf("got message %#x, want %#x", label, want)
		}
		if label < want && len(message) >= LabelSize {
			return nil // late or repeated, so it counts as lost
		}
	}
	c.expected[sender] = label + 1
	c.received++
	return nil
}
