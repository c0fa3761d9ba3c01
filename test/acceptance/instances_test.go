package acceptance

import (
	"bytes"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var (
	kills          = flag.Int("kills", 6, "how many times to kill an instance of a service")
	instanceSocket = flag.String("as.instance", "", "run as an instance that uses the daemon at this `socket`, not as a test")
)

// A receipt is what an instance writes before it consumes a message.
type receipt struct {
	PID             int
	Stream, ID      uint64
	Request, Repeat bool
}

// TestInstance is the main function of the instances. They run until they are killed.
func TestInstance(t *testing.T) {
	if *instanceSocket == "" {
		return
	}
	jobs := must(must(midplane.Dial(*instanceSocket)).ListenContext(t.Context(), "jobs", midplane.AsInstance()))
	batch, journal := make([]midplane.Message, 64), json.NewEncoder(os.Stdout)
	for {
		n := must(jobs.Receive(t.Context(), batch))
		for _, m := range batch[:n] {
			check(journal.Encode(receipt{os.Getpid(), m.Stream, m.ID, m.Request, m.Repeat}))
			if m.Request {
				check(jobs.Reply(t.Context(), m, digest(m.Data), nil))
			} else if !bytes.Equal(m.Data, numbered(m.ID)) {
				log.Fatalf("message %d is altered", m.ID)
			}
		}
		time.Sleep(time.Millisecond) // so that a kill finds messages in hand
		check(jobs.Ack(batch[n-1]))
	}
}

// A ledger checks the receipts of all instances.
type ledger struct {
	last           map[uint64]uint64 // id, by stream
	holder         map[uint64]int    // of each stream of plain messages
	plain, repeats uint64
}

func (l *ledger) take(r receipt) error {
	if !r.Request {
		l.holder[r.Stream] = r.PID
	}
	switch last := l.last[r.Stream]; {
	case r.ID > last+1:
		return fmt.Errorf("the messages after %d are lost", last)
	case r.ID <= last && !r.Repeat:
		return fmt.Errorf("a repeat, after message %d, is not flagged", last)
	case r.ID <= last:
		l.repeats++
		return nil
	case !r.Request:
		l.plain++
	}
	l.last[r.Stream] = r.ID
	return nil
}

func TestKillingInstancesLosesNothing(t *testing.T) {
	s := newShelf(t, 3)
	s.start(s.cards...)
	journal := rig.NewJournal(t, &ledger{last: map[uint64]uint64{}, holder: map[uint64]int{}}, (*ledger).take, rig.JSONLine[receipt])
	type instance struct {
		*rig.Process
		card string
	}
	instances := map[int]instance{}
	hire := func(card string) {
		p := journal.Start(rig.Self("-test.run=^TestInstance$", "-test.timeout=0", "-as.instance", s.Socket(card)))
		instances[p.PID] = instance{p, card}
	}
	for _, card := range []string{s.cards[1], s.cards[1], s.cards[2]} {
		s.daemons[card].AwaitComplaint("msg=ready")
		hire(card)
	}

	node := s.dial(s.cards[0])
	calls := must(node.Connect(midplane.Any, "jobs"))
	caller := s.pump("calls", calls, calling(calls))
	var sources []*source
	for range 3 {
		conn := must(node.Connect(midplane.Any, "jobs", midplane.WithQueueSize(64<<10))) // a short backlog, for the calls to wait behind
		sources = append(sources, s.pump("a connection", conn, conn.Send))
	}
	// busy returns an instance that has a connection, once each connection has a live one.
	busy := func() (chosen instance) {
		called := caller.sent.Load()
		s.until("a call, and all instances", func() bool {
			return caller.sent.Load() > called && len(must(node.Names(s.ctx, "jobs")).Names) == len(instances)
		})
		journal.Await(func(l *ledger) error {
			for _, pid := range l.holder {
				if chosen = instances[pid]; chosen.Process == nil {
					return fmt.Errorf("a connection has not left process %d", pid)
				}
			}
			if len(l.holder) != len(sources) {
				return fmt.Errorf("the connections are %d streams", len(l.holder))
			}
			return nil
		})
		return chosen
	}
	for range *kills {
		victim := busy()
		time.Sleep(rand.N(20 * time.Millisecond))
		victim.Kill()
		delete(instances, victim.PID)
		hire(victim.card)
	}
	busy()

	var sent uint64
	for _, from := range sources {
		sent += s.stop(from)
	}
	called := s.stop(caller)
	journal.Await(func(l *ledger) error {
		if l.plain != sent {
			return fmt.Errorf("%d of the %d messages that were flushed have come", l.plain, sent)
		}
		t.Logf("%d kills: %d messages and %d calls, with %d flagged repeats", *kills, sent, called, l.repeats)
		return nil
	})
}
