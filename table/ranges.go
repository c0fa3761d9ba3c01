package table

import (
	"encoding/binary"
	"errors"
	"math/bits"

	"github.com/midplane-net/midplane/table/internal/store"
)

const (
	// Each comparison cuts the ranges that differ into 2^maxFan at most, and the first
	// into 2^firstFan. So a million entries take three.
	firstFan, maxFan = 8, 6
	maxRangeBits     = 24
	maxDigests       = 1 << 20
)

// ranges are some of the 2^Bits equal ranges of the keys' hashes. The zero value is none.
type ranges struct {
	Bits int
	// Steps has a varint for each, in order: how many lie between it and the last.
	Steps []byte

	count int
	next  uint64 // the lowest that may be added
}

func allRanges() *ranges { return &ranges{Steps: []byte{0}, count: 1, next: 1} }

func (r *ranges) add(n uint64) {
	r.Steps, r.count, r.next = binary.AppendUvarint(r.Steps, n-r.next), r.count+1, n+1
}

// A sieve tells which of some ranges a key is in.
type sieve struct {
	bits   int
	words  []uint64
	before []int // how many ranges there are before each word
	list   []uint64
}

// sieve fails for ranges that no reader would ask for.
func (r *ranges) sieve() (*sieve, error) {
	if r.Bits < 0 || r.Bits > maxRangeBits {
		return nil, errors.New("table: too many ranges")
	}
	s := &sieve{bits: r.Bits, words: make([]uint64, 1<<r.Bits/64+1)}
	for rest, next := r.Steps, uint64(0); len(rest) > 0; {
		step, size := binary.Uvarint(rest)
		if size <= 0 || step >= 1<<r.Bits-next {
			return nil, errors.New("table: malformed ranges")
		}
		n := next + step
		s.words[n/64] |= 1 << (n % 64)
		s.list, rest, next = append(s.list, n), rest[size:], n+1
	}
	total := 0
	for _, word := range s.words {
		s.before, total = append(s.before, total), total+bits.OnesCount64(word)
	}
	return s, nil
}

// find returns which of the ranges a hash is in.
func (s *sieve) find(hash uint32) (int, bool) {
	n := uint64(hash) >> (32 - s.bits)
	word, bit := s.words[n/64], uint64(1)<<(n%64)
	return s.before[n/64] + bits.OnesCount64(word&(bit-1)), word&bit != 0
}

func (s *sieve) has(key []byte) bool {
	if s.bits == 0 {
		return s.words[0] != 0
	}
	_, found := s.find(store.KeyHash(key))
	return found
}

// add adds an entry to the digests of the 2^fan pieces of each range.
func (s *sieve) add(digests []uint64, fan int, r store.Record) {
	hash := store.KeyHash(r.Key())
	if i, found := s.find(hash); found {
		digests[i<<fan|int(hash<<s.bits>>(32-fan))] += r.Hash()
	}
}

// differing returns the pieces whose digests differ.
func (s *sieve) differing(fan int, ours, theirs []uint64) *ranges {
	pieces := &ranges{Bits: s.bits + fan}
	for i := range ours {
		if ours[i] != theirs[i] {
			pieces.add(s.list[i>>fan]<<fan | uint64(i%(1<<fan)))
		}
	}
	return pieces
}

// fanFor returns into how many pieces to cut ranges of a table with that many entries,
// as a power of two. It is zero once fetching them is about as cheap as comparing.
func (r *ranges) fanFor(entries int) int {
	most := maxFan
	if r.Bits == 0 {
		most = firstFan
	}
	if r.count == 0 {
		return 0
	}
	return max(min(most, bits.Len(uint(entries>>r.Bits))-1, maxRangeBits-r.Bits, bits.Len(uint(maxDigests/r.count))-1), 0)
}
