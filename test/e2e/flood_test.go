package e2e

import (
	"context"
	"errors"
	"flag"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/testenv"
)

var floodTime = flag.Duration("flood", 300*time.Millisecond, "the least time for which each of the two floods of bad frames lasts")

// leastFlood is enough frames for a leak of a few bytes each to show.
const leastFlood = 50_000

func liveHeap() uint64 {
	runtime.GC()
	runtime.GC() // a sync.Pool lets go only at the second
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	return memory.HeapAlloc
}

// dropped returns how many frames the active has looked at and refused.
func (rec *recording) dropped() (total uint64) {
	for name, count := range rec.status(rec.active).Counters {
		if strings.HasPrefix(name, "dropped_") {
			total += count
		}
	}
	return total
}

// flood pours frames without a pause from before work begins until it has ended.
// Work is given a way to wait until the flood has been long enough.
func (rec *recording) flood(what string, frames [][]byte, work func(awaitEnough func())) {
	rec.Helper()
	mostFrames := int((*floodTime + testTimeout) / (100 * time.Nanosecond))
	pouring, stop := context.WithCancel(rec.ctx)
	begun, begin := context.WithCancel(pouring)
	enough, suffice := context.WithCancel(pouring)
	defer func() { begin(); suffice() }()

	start, dropped, ended := time.Now(), rec.dropped(), make(chan struct{})
	var sent int
	var err error
	go func() {
		defer close(ended)
		defer stop()
		sent, err = testenv.Flood(rec.spareFor(frames), frames, func(sent int) bool {
			if begin(); sent >= leastFlood && time.Since(start) >= *floodTime {
				suffice()
			}
			return sent < mostFrames && pouring.Err() == nil
		})
	}()
	defer func() { stop(); <-ended }() // also if work ends the test
	<-begun.Done()
	work(func() { <-enough.Done() })
	cutShort := pouring.Err()
	stop()
	<-ended
	rec.ok(errors.Join(err, cutShort))

	took := time.Since(start)
	rec.until("the flood has reached the active", func() bool { return rec.dropped() > dropped })
	rec.Logf("%s: %d frames in %v, or %.0f a second; the active refused %d", what, sent, took, float64(sent)/took.Seconds(), rec.dropped()-dropped)
}

// It is not parallel, since the heap is that of all tests.
func TestRealTrafficGoesOnThroughAFloodOfBadFrames(t *testing.T) {
	rec := record(t)
	rec.cancel()
	rec.ctx, rec.cancel = context.WithTimeout(t.Context(), 2**floodTime+testTimeout)
	frames := slices.Clone(rec.frames)
	for _, bad := range rec.badFrames() {
		frames = append(frames, slices.Repeat(bad, 20)...)
	}
	start, before := time.Now(), rec.status(rec.active)
	rec.unmoved(func() {
		conn := rec.connect(rec.card, "1.1")
		rec.flood("with real traffic", frames, func(awaitEnough func()) { rec.during(conn, rec.svc, awaitEnough) })
		t.Logf("%d messages got through", conn.Stream().Sent)

		// Real traffic has buffers of its own, so the heap is weighed without it.
		const spareBytes = 4 * leastFlood
		heap := liveHeap()
		rec.flood("alone", frames, func(awaitEnough func()) { awaitEnough() })
		rec.until("the flood has left nothing on the heap", func() bool { return liveHeap() <= heap+spareBytes })
	})
	runtime.KeepAlive(frames)
	minutes := int(time.Since(start) / time.Minute)
	if reports := len(rec.events(rec.active, inspect.ForeignKey)); reports < 1 || reports > 1+minutes {
		t.Errorf("the foreign key was reported %d times, want once a minute", reports)
	}
	const slack = 32 // for what the real traffic holds and reports
	if events := int(rec.status(rec.active).LastEvent - before.LastEvent); events > slack+minutes {
		t.Errorf("the flood caused %d events", events)
	}
	rec.until("the flood's frames are free", func() bool { return rec.status(rec.active).FreeFrames >= before.FreeFrames-slack })
}
