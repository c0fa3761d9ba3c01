package sim

import (
	"bufio"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"testing"
)

var (
	seeds   = flag.Uint64("seeds", 250, "how many seeds to run")
	first   = flag.Uint64("first", 1, "the first of them")
	oneSeed = flag.Uint64("seed", 0, "run this seed alone, and print its trace")
	hashes  = flag.Bool("hashes", false, "print the hash of each seed")
	scripts = flag.Uint64("scripts", 30, "how many random inputs each fuzz test starts with")
)

func TestSeeds(t *testing.T) {
	if *oneSeed != 0 {
		trace := bufio.NewWriter(os.Stdout)
		_, err := Run(*oneSeed, trace)
		if err := errors.Join(trace.Flush(), err); err != nil {
			t.Fatal(err)
		}
		return
	}
	const mostFailures = 40
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(2 << 30)) // pools count as live, and would raise the goal without end
	var taken, failures atomic.Uint64
	var workers sync.WaitGroup
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for n := taken.Add(1); n <= *seeds && failures.Load() < mostFailures; n = taken.Add(1) {
				seed := *first + n - 1
				if _, err := Run(seed, nil); err != nil {
					failures.Add(1)
					t.Errorf("-seed %d breaks a promise %v", seed, err)
				}
			}
		})
	}
	workers.Wait()
}

func TestSeedReplaysExactly(t *testing.T) {
	seen := map[uint64]bool{}
	for seed := range uint64(8) {
		plain, _ := Run(seed, nil)
		if traced, _ := Run(seed, io.Discard); traced != plain {
			t.Errorf("seed %d ran as %x, and then as %x", seed, plain, traced)
		}
		if seen[plain] {
			t.Errorf("seed %d ran just as another did", seed)
		}
		seen[plain] = true
	}
}

// TestHashes prints the hash of all that happens under each seed. A change that
// only moves code leaves its output as it was.
func TestHashes(t *testing.T) {
	if !*hashes {
		t.Skip("needs -hashes")
	}
	for seed := *first; seed < *first+*seeds; seed++ {
		hash, err := Run(seed, nil)
		if fmt.Printf("%d %016x\n", seed, hash); err != nil {
			t.Errorf("-seed %d breaks a promise %v", seed, err)
		}
	}
}
