package ring

import (
	"slices"
	"testing"
)

func takeAll(get func() (Frame, bool)) (frames []Frame) {
	for f, ok := get(); ok; f, ok = get() {
		frames = append(frames, f)
	}
	slices.Sort(frames)
	return frames
}

func TestAFrameNeverChangesSides(t *testing.T) {
	pool := NewPool(make([]byte, 5*16), 16, 2)
	for range 2 {
		sending := takeAll(pool.Get)
		if pool.Free() != 0 || pool.FreeReceiving() != 3 {
			t.Fatalf("%d and %d frames are free", pool.Free(), pool.FreeReceiving())
		}
		receiving := takeAll(pool.GetReceiving)
		if !slices.Equal(sending, []Frame{0, 1}) || !slices.Equal(receiving, []Frame{2, 3, 4}) {
			t.Fatalf("got %v to send from, and %v to receive into", sending, receiving)
		}
		for _, f := range receiving {
			if !panics(func() { pool.Lend(f) }) {
				t.Errorf("frame %d was lent", f)
			}
		}
		for _, f := range slices.Concat(sending, receiving) {
			pool.Release(f)
		}
	}
}
