package wire

import "encoding/binary"

// A stream's payloads, end to end, are its messages, each behind its length:
// two bytes, or two bytes of ones and then four. A frame may end inside a
// message, but never inside a length.
const (
	PrefixSize     = 2
	LongPrefixSize = 6
	longEscape     = 0xffff

	// MaxMessage is the size of the largest message.
	MaxMessage = 16 << 20
	// MaxName is the length in bytes of the longest name of a group or service.
	MaxName = 64
)

// PutLongPrefix writes the form of a length that suits any message.
func PutLongPrefix(b []byte, length int) {
	binary.BigEndian.PutUint16(b, longEscape)
	binary.BigEndian.PutUint32(b[2:], uint32(length))
}

// ParsePrefix reads a length in either form. Its size is zero if b is too short.
func ParsePrefix(b []byte) (length, size int) {
	if len(b) < PrefixSize {
		return 0, 0
	}
	if length := binary.BigEndian.Uint16(b); length != longEscape {
		return int(length), PrefixSize
	}
	if len(b) < LongPrefixSize {
		return 0, 0
	}
	return int(min(binary.BigEndian.Uint32(b[2:]), MaxMessage+1)), LongPrefixSize
}

// WholeMessages measures the messages with short prefixes that lie whole at
// the start of b, which must be shorter than 64 KiB.
func WholeMessages(b []byte) (size, count int) {
	for size+PrefixSize <= len(b) {
		length := binary.BigEndian.Uint16(b[size:])
		step := PrefixSize + int(length)
		if size+step > len(b) {
			break
		}
		// Along a run of equal lengths, no load has to wait for the one before it.
		for size+step <= len(b) && binary.BigEndian.Uint16(b[size:]) == length {
			size += step
			count++
		}
	}
	return size, count
}

// MessageAt returns one of the messages that WholeMessages measured, by the offset
// of its prefix, and the offset of the next.
func MessageAt(b []byte, at int) (message []byte, next int) {
	next = at + PrefixSize + int(binary.BigEndian.Uint16(b[at:]))
	return b[at+PrefixSize : next : next], next
}
