package ring

import (
	"math"
	"runtime"
	"sync"
	"testing"
)

func TestARevocationLearnsExactlyWhatWasTaken(t *testing.T) {
	var c Cursors
	position := uint32(math.MaxUint32 - 100)
	c.Move(0, 0, position)
	for generation := range uint32(50) {
		var application sync.WaitGroup
		application.Go(func() {
			for c.Move(generation, position, position+1) {
				if position++; position%8 == 0 {
					runtime.Gosched()
				}
			}
		})
		for range generation {
			runtime.Gosched()
		}
		taken := c.Revoke()
		if application.Wait(); taken != position || c.Generation() != generation+1 {
			t.Fatalf("the application took up to %d, and revocation %d found %d", position, c.Generation(), taken)
		}
	}
}

func TestAReturnIsReportedOnce(t *testing.T) {
	var c Cursors
	for want, wantLate := range map[uint32]bool{0: false, math.MaxUint32: true} {
		c.Return(want, wantLate)
		if position, late, ok := c.Returned(); !ok || position != want || late != wantLate {
			t.Errorf("got %d, %v and %v, want %d and %v", position, late, ok, want, wantLate)
		}
		if _, _, ok := c.Returned(); ok {
			t.Error("it was reported again")
		}
	}
}
