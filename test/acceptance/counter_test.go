package acceptance

import (
	"encoding/binary"
	"errors"
	"flag"
	"io"
	"log"
	"sync/atomic"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/replica"
)

var (
	crashes = flag.Int("crashes", 2, "how many times to kill the replicated counter's active")
	compare = flag.Duration("compare", 0, "how long to measure a replicated service and a plain connection for, up to 10s each")
)

const messageSize = 64

func newCounterCrew(t *testing.T) (c *crew, active midplane.Addr) {
	c = newCrew(t, pair.WithSide(1), pair.WithSide(2), card)
	active = c.hirePair("count")
	c.await(active, "is protected", func(s state) bool { return s.Safe })
	c.hire(card, "increment")
	return c, active
}

func TestAReplicatedCounterIsExactAfterCrashes(t *testing.T) {
	c, active := newCounterCrew(t)
	c.order(card, "count")
	for range *crashes {
		before := c.await(active, "is protected", func(s state) bool { return s.Safe })
		c.await(active, "counts on", func(s state) bool { return s.Safe && s.Count > before.Count+1000 })
		c.processes[active].Kill()
		c.awaitRole(active.Mate(), midplane.Active)
		c.hire(active, "count")
		active = active.Mate()
	}
	c.order(card, orderFinish)
	want := c.await(card, "has flushed", func(s state) bool { return s.Done })
	for _, mate := range pair.Processors() {
		c.await(mate, "has each increment once, in order", func(s state) bool { return s.Count == want.Count && s.Digest == want.Digest })
	}
	t.Logf("%d increments across %d crashes", want.Count, *crashes)
}

func TestReplicatedRate(t *testing.T) {
	if *compare == 0 {
		t.Skip("it only measures: ask for it with -compare")
	}
	c, active := newCounterCrew(t)
	c.order(card, "compare")
	rates := c.await(card, "has measured", func(s state) bool { return s.Done })
	c.await(active, "has been protected throughout", func(s state) bool { return s.Safe && s.Resets == 1 })
	t.Logf("%d-byte messages a second: plain %.0f, replicated %.0f, ratio %.2f", messageSize, rates.Plain, rates.Replicated, rates.Replicated/rates.Plain)
}

// A tally depends on each increment, and on their order.
type tally struct{ Count, Digest uint64 }

func (t *tally) add(increment []byte) {
	t.Count, t.Digest = t.Count+1, t.Digest*31+binary.BigEndian.Uint64(increment)
}

// A counter knows nothing of repeats.
type counter struct {
	*worker
	tally tally
}

func (c *counter) Handle(m midplane.Message, record []byte) ([]byte, error) {
	return append(record, m.Data[:8]...), c.Apply(m.Data)
}

func (c *counter) Apply(record []byte) error {
	c.tally.add(record)
	c.publish(c.tally)
	return nil
}

func (w *worker) publish(t tally) { w.update(func(s *state) { s.Count, s.Digest = t.Count, t.Digest }) }

func (c *counter) Snapshot(w io.Writer) error { return binary.Write(w, binary.BigEndian, c.tally) }

func (c *counter) Restore(r io.Reader) error {
	err := binary.Read(r, binary.BigEndian, &c.tally)
	c.publish(c.tally)
	return err
}

func (c *counter) Protected(protected bool) {
	c.update(func(s *state) {
		if s.Safe = protected; !protected {
			s.Resets++
		}
	})
}

// Recover agrees only to the first start. A count that was lost shows in the digest.
func (c *counter) Recover(why error) error {
	if errors.Is(why, replica.ErrNoState) {
		return nil
	}
	return why
}

func (c *counter) Missed(gap *midplane.GapError) { log.Fatal(gap) }

// serveCounter also does the same work for a plain connection.
func serveCounter(w *worker) {
	go func() { check(replica.Run(w.ctx, w.Node, "counter", &counter{worker: w})) }()
	svc, err := w.Listen("plain")
	check(err)
	plain := counter{worker: w}
	for m, err := range svc.Messages(w.ctx) {
		check(err)
		check(plain.Apply(m.Data))
	}
}

// A client sends increments to one service.
type client struct {
	*worker
	conn *midplane.Sender
	sent tally
}

func (w *worker) client(service string) *client {
	conn, err := w.Connect(pair, service)
	check(err)
	return &client{worker: w, conn: conn}
}

// sendWhile sends in bursts, and then flushes.
func (c *client) sendWhile(more func() bool) {
	for message := make([]byte, messageSize); more(); {
		for range 500 {
			binary.BigEndian.PutUint64(message, c.sent.Count+1)
			check(c.conn.Send(c.ctx, message))
			c.sent.add(message)
		}
	}
	check(c.conn.Flush(c.ctx))
}

func increment(w *worker) {
	replicated := w.client("counter")
	if w.orders.Scan(); w.orders.Text() == "compare" {
		compareRates(w.client("plain"), replicated)
	} else {
		var finishing atomic.Bool
		go func() { finishing.Store(w.orders.Scan()) }()
		pace := time.Tick(time.Millisecond)
		replicated.sendWhile(func() bool {
			<-pace
			return !finishing.Load()
		})
		w.publish(replicated.sent)
	}
	w.update(func(s *state) { s.Done = true })
}

// compareRates takes turns, so that both meet the same machine.
func compareRates(plain, replicated *client) {
	const turns = 10
	var spent [2]time.Duration
	for turn := range 2 * turns {
		start := time.Now()
		[]*client{plain, replicated}[turn%2].sendWhile(func() bool { return time.Since(start) < *compare/turns })
		spent[turn%2] += time.Since(start)
	}
	plain.update(func(s *state) {
		s.Plain, s.Replicated = float64(plain.sent.Count)/spent[0].Seconds(), float64(replicated.sent.Count)/spent[1].Seconds()
	})
}
