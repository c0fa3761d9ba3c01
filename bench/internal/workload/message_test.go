package workload

import "testing"

func TestCheckerCatchesAGapAtAnySize(t *testing.T) {
	for _, size := range []int{1, 7, 8, 64} {
		job := Job{Size: size, Senders: 1}
		source, checker := newSource(job, 0), newChecker(job)
		for range 1000 {
			if err := checker.check(source.next(0)); err != nil {
				t.Fatalf("size %d: %v", size, err)
			}
		}
		source.next(0)
		if checker.check(source.next(0)) == nil {
			t.Errorf("size %d: a gap went unnoticed", size)
		}
	}
}
