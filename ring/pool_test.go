package ring

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func panics(f func()) (did bool) {
	defer func() { did = recover() != nil }()
	f()
	return false
}

func TestAPoolCountsReferences(t *testing.T) {
	const frames, frameSize = 6, 16
	rapid.Check(t, func(t *rapid.T) {
		pool := NewPool(make([]byte, frames*frameSize+frameSize/2), frameSize, frames)
		held, lent := map[Frame]int{}, map[Frame]bool{}
		inUse := func(f Frame) bool { return held[f] > 0 || lent[f] }
		pick := func(t *rapid.T) Frame { return Frame(rapid.IntRange(0, frames-1).Draw(t, "frame")) }
		t.Repeat(map[string]func(*rapid.T){
			"get": func(t *rapid.T) {
				free := pool.Free()
				f, ok := pool.Get()
				if ok != (free > 0) || ok && inUse(f) {
					t.Fatalf("got frame %d and %v, with %d free", f, ok, free)
				}
				if ok {
					held[f] = 1
					copy(pool.Buffer(f), slices.Repeat([]byte{byte(f)}, 2*frameSize))
				}
			},
			"hold": func(t *rapid.T) {
				f := pick(t)
				if panics(func() { pool.Hold(f) }) == inUse(f) {
					t.Fatal("only holding a free frame is a mistake")
				}
				if inUse(f) {
					held[f]++
				}
			},
			"release": func(t *rapid.T) {
				if f := pick(t); held[f] > 0 {
					pool.Release(f)
					held[f]--
				} else if !lent[f] && !panics(func() { pool.Release(f) }) {
					t.Fatal("a free frame was released")
				}
			},
			"lend": func(t *rapid.T) {
				f := pick(t)
				if panics(func() { pool.Lend(f) }) == (inUse(f) && !lent[f]) {
					t.Fatal("only lending a free frame, or one twice, is a mistake")
				}
				lent[f] = inUse(f)
			},
			"return": func(t *rapid.T) {
				if f := pick(t); lent[f] {
					pool.Return(f)
					lent[f] = false
				}
			},
			"": func(t *rapid.T) {
				free := frames
				for f := range held {
					if inUse(f) {
						free--
					}
					if pool.Lent(f) != lent[f] || !slices.Equal(pool.Bytes(Packet{f, 1, frameSize - 1}), slices.Repeat([]byte{byte(f)}, frameSize-1)) {
						t.Fatalf("frame %d holds %v, and Lent is %v", f, pool.Buffer(f), pool.Lent(f))
					}
				}
				if pool.Free() != free || pool.Size() != frames {
					t.Fatalf("%d of %d frames are free, want %d", pool.Free(), pool.Size(), free)
				}
			},
		})
	})
}

func TestAFrameThatTheNICHasJustCompletedIsNotTheNextGivenOut(t *testing.T) {
	pool, last := NewPool(make([]byte, 4*64), 64, 4), Frame(4)
	for range 10 {
		f, _ := pool.Get()
		if f == last {
			t.Fatalf("got frame %d twice running", f)
		}
		pool.Lend(f)
		pool.Release(f)
		pool.Return(f)
		last = f
	}
}
