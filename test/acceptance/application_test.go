package acceptance

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/clock"
)

var (
	rate = flag.Int("rate", 10_000, "messages a second in each direction")

	processor = flag.String("as.processor", "", "run as the processor with this `address`, not as a test")
	keyFile   = flag.String("as.key", "", "the processor's key `file`")
	hogFor    = flag.Duration("as.hog", 0, "only use the CPU for this long")
)

var (
	pair = midplane.MustParseAddr("1.1")
	card = midplane.MustParseAddr("1.2.1")
)

// What the test tells an application, a line each.
const (
	orderSwitchover = "switchover"
	orderFinish     = "finish"
)

func TestMain(m *testing.M) {
	flag.Parse()
	switch {
	case *processor != "":
		log.SetPrefix(*processor + ": ")
		runApplication(midplane.MustParseAddr(*processor))
	case *hogFor > 0:
		for end := time.Now().Add(*hogFor); time.Now().Before(end); {
			continue
		}
	default:
		m.Run()
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// An application consumes what comes to it and, while it is active, sends to
// the other logical node.
type application struct {
	node      *midplane.Node
	journal   *os.File
	finishing atomic.Bool
}

func runApplication(addr midplane.Addr) {
	key, err := midplane.ReadKeyFile(*keyFile)
	check(err)
	node, err := midplane.Open(midplane.Config{Interfaces: []string{"eth0"}, Addr: addr, Keys: []midplane.Key{key}})
	check(err)
	svc, err := node.Listen("load")
	check(err)
	a, ctx := &application{node: node, journal: os.Stdout}, context.Background()
	go a.consume(ctx, svc)
	go a.produce(ctx)
	go a.reportRole(ctx)
	go a.reportMate(ctx)
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		switch orders.Text() {
		case orderSwitchover:
			check(node.Switchover(ctx))
			a.note(entry{Kind: switched})
		case orderFinish:
			a.finishing.Store(true)
		}
	}
}

func (a *application) note(e entry) {
	e.Who, e.At = a.node.Addr(), clock.Now()
	check(e.write(a.journal))
}

// message returns the one that has that id in the stream opened in that term.
// Some span frames.
func message(term uint32, id uint64) []byte {
	unit, count := binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint32(nil, term), id), 1+id%10
	if id%257 == 0 {
		count = 400
	}
	return bytes.Repeat(unit, int(count))
}

func (a *application) consume(ctx context.Context, svc *midplane.Receiver) {
	for m, err := range svc.Messages(ctx) {
		if _, ok := errors.AsType[*midplane.GapError](err); ok {
			a.note(entry{Kind: missed})
			continue
		}
		check(err)
		term := binary.BigEndian.Uint32(m.Data)
		if !bytes.Equal(m.Data, message(term, m.ID)) {
			check(fmt.Errorf("message %d from %v is altered", m.ID, m.From))
		}
		a.note(entry{Kind: consumed, ID: m.ID, Term: term, Repeat: m.Repeat})
	}
}

func (a *application) produce(ctx context.Context) {
	to := pair
	if a.node.Addr().Node() == pair {
		to = card.Node()
	}
	for state, err := range a.node.WatchRole(ctx) {
		check(err)
		if state.Role != midplane.Active {
			continue
		}
		conn, err := a.node.Connect(to, "load")
		check(err)
		last, err := a.stream(ctx, conn, state.Term)
		if !errors.Is(err, midplane.ErrNotActive) {
			check(err)
		}
		a.note(entry{Kind: sent, ID: last, Term: state.Term})
		_ = conn.Close() // what a deposed active loses is for the checker to judge
	}
}

// stream sends until it fails or is told to finish, and returns the last id taken.
func (a *application) stream(ctx context.Context, conn *midplane.Sender, term uint32) (last uint64, err error) {
	ticker := time.NewTicker(time.Millisecond)
	defer ticker.Stop()
	for ; !a.finishing.Load(); <-ticker.C {
		for range max(*rate/1000, 1) {
			if err := conn.Send(ctx, message(term, last+1)); err != nil {
				return last, err
			}
			last++
		}
	}
	return last, conn.Flush(ctx)
}

func (a *application) reportRole(ctx context.Context) {
	for state, err := range a.node.WatchRole(ctx) {
		check(err)
		a.note(entry{Kind: roleChanged, Role: state.Role, Term: state.Term})
	}
}

func (a *application) reportMate(ctx context.Context) {
	for peer, err := range a.node.WatchPeers(ctx) {
		if check(err); peer.Addr == a.node.Addr().Mate() {
			a.note(entry{Kind: mateChanged, Role: peer.Role, Linked: peer.Link == "up"})
		}
	}
}
