package memory

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

const (
	limit   = 64 << 20
	largest = wire.MaxMessage
	frames  = 1000
)

func newBudget() *Budget {
	return NewBudget(&control.Env{
		MessageMemory: limit, SharedFrames: frames, LinkTolerance: time.Second,
		Pool: ring.NewPool(make([]byte, 4*64), 64, 2),
	})
}

func forOwner(*Buffer) bool  { return true }
func forOthers(*Buffer) bool { return false }

// stall has an owner take all that it may of messages of one size, and returns them.
func stall(b *Budget, owner *Owner, size int) (held []*Buffer) {
	for {
		account := b.NewAccount(forOwner)
		buffer := account.Reserve(owner, size, true)
		if buffer == nil {
			account.StopWaiting()
			return held
		}
		held = append(held, buffer)
	}
}

func TestAnOwnerHoldsHalfOfWhatIsFreeAndOneMessageMore(t *testing.T) {
	const size = 1 << 20
	b := newBudget()
	for _, want := range []int{24 + 1, 12 + 1, 6 + 1} {
		if held := len(stall(b, new(Owner), size)); held != want {
			t.Fatalf("an owner holds %d messages, want %d", held, want)
		}
	}
}

func TestStalledOwnersHoldUpNobodyForLong(t *testing.T) {
	b := newBudget()
	for range 5 {
		stall(b, new(Owner), largest)
		b.env.Now += b.env.LinkTolerance
	}
	if b.NewAccount(forOwner).Reserve(new(Owner), largest, true) == nil {
		t.Fatal("the largest message waits for owners that have stalled")
	}
	if b.NewAccount(forOwner).Reserve(new(Owner), 4000, false) == nil {
		t.Fatal("a small message needs a turn")
	}
}

func TestTurnsGoInOrder(t *testing.T) {
	b := newBudget()
	b.env.MessageMemory = largest
	moving := b.NewAccount(forOwner).Reserve(new(Owner), largest, true)
	first, second := b.NewAccount(forOwner), b.NewAccount(forOwner)
	var one, other Owner
	for range 3 {
		b.env.Now += b.env.LinkTolerance
		if moving.Moved(); first.Reserve(&one, largest, true) != nil || second.Reserve(&other, largest/2, true) != nil {
			t.Fatal("a turn was given while a moving message had all the room")
		}
	}
	moving.Release()
	if second.Reserve(&other, largest/2, true) != nil {
		t.Fatal("a smaller message overtook a larger")
	}
	if first.Reserve(&one, largest, true) == nil || first.Waiting() || !second.Waiting() {
		t.Fatal("the first in the queue did not get its turn, alone")
	}
}

func TestAStoppedMessageKeepsTheTurnOnlyIfItWaitsForItsOwner(t *testing.T) {
	for _, waitsForOwner := range []func(*Buffer) bool{forOwner, forOthers} {
		b := newBudget()
		b.env.MessageMemory = largest
		var owner Owner
		b.NewAccount(waitsForOwner).Reserve(&owner, largest, true)
		b.env.Now += b.env.LinkTolerance
		if kept := b.NewAccount(forOwner).Reserve(&owner, largest, true) == nil; kept != waitsForOwner(nil) {
			t.Errorf("waiting for its owner: %v, but kept the turn: %v", waitsForOwner(nil), kept)
		}
	}
}

func TestNoTurnIsTakenUnlessTheCallerVouches(t *testing.T) {
	b := newBudget()
	b.env.MessageMemory = largest
	if a := b.NewAccount(forOwner); a.Reserve(new(Owner), largest, false) != nil || a.Waiting() {
		t.Fatal("it took a turn, or queued for one")
	}
}

func TestAStreamReadsOnlySoFarAhead(t *testing.T) {
	const size = 64 << 10
	a, owner, held := newBudget().NewAccount(forOwner), new(Owner), 0
	for a.Reserve(owner, size, true) != nil {
		held += size
	}
	if held != readAhead+size {
		t.Fatalf("it holds %d bytes, want %d", held, readAhead+size)
	}
}

func TestWhatIsReleasedIsRefunded(t *testing.T) {
	b, random := newBudget(), rand.New(rand.NewPCG(1, 2))
	owners := make([]Owner, 5)
	var held []*Buffer
	want := 0
	for range 2000 {
		if random.IntN(2) == 0 && len(held) > 0 {
			buffer := held[random.IntN(len(held))]
			want, held = want-len(buffer.Bytes), control.Without(held, buffer)
			buffer.Hold().Release()
			buffer.Release()
		} else {
			a, size := b.NewAccount(forOwner), 1+random.IntN(1<<random.IntN(25))
			if buffer := a.Reserve(&owners[random.IntN(len(owners))], size, true); buffer != nil {
				want, held = want+size, append(held, buffer)
			}
			a.StopWaiting()
		}
		if _, got := b.Held(); got != want || got > limit {
			t.Fatalf("the budget counts %d bytes of %d, want %d", got, limit, want)
		}
	}
}

func TestAFrameCountsOnceHoweverOftenItIsHeld(t *testing.T) {
	b := newBudget()
	pool := b.env.Pool
	frame, _ := pool.GetReceiving()
	b.HoldFrame(frame)
	b.HoldFrame(frame)
	pool.Release(frame)
	b.ReleaseFrame(frame)
	if held, _ := b.Held(); held != 1 || pool.FreeReceiving() != 1 {
		t.Fatalf("%d frames are held and %d free, want one of each", held, pool.FreeReceiving())
	}
	b.ReleaseFrame(frame)
	if held, _ := b.Held(); held != 0 || pool.FreeReceiving() != 2 {
		t.Fatalf("%d frames are held and %d free, want all free", held, pool.FreeReceiving())
	}
}

func TestOneOwnersStreamsLeaveFramesForOthers(t *testing.T) {
	b, siblings := newBudget(), 0
	for range 50 {
		share := b.FrameShare(0, siblings)
		b.CountFrames(share)
		siblings += share
	}
	if share := b.FrameShare(0, 0); share < frames/8 {
		t.Fatalf("with %d frames held by one owner, another's stream gets %d", siblings, share)
	}
}
