// Command application keeps state across cards, as the guide of release 0.1.0
// shows. The test of mixed chassis builds this one file with that release, and
// with the checkout. Its messages are the numbers from 1, in order.
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"iter"
	"log"
	"os"
	"strconv"
	"sync"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/replica"
)

const name = "numbers"

func main() {
	log.SetFlags(0)
	ctx := context.Background()
	node, err := midplane.Dial(os.Getenv("MIDPLANE_SOCKET"))
	if err != nil {
		log.Fatal(err)
	}
	switch os.Args[1] {
	case "publish":
		err = publish(ctx, node, os.Args[2:])
	case "mirror":
		err = node.Mirror(ctx, name, new(counter))
	case "replicate":
		err = replica.Run(ctx, node, name, new(counter))
	}
	if err != nil {
		log.Fatal(err)
	}
}

// publish goes on from the last publisher, up to the number on each line of its input.
func publish(ctx context.Context, node *midplane.Node, cards []string) error {
	var members []midplane.Addr
	for _, card := range cards {
		members = append(members, midplane.MustParseAddr(card))
	}
	var lock sync.Mutex
	var sent uint64
	capture := func() iter.Seq[[]byte] { return numbers(1, sent) }
	group, err := node.NewGroup(name, members, midplane.WithResume(), midplane.WithSnapshots(midplane.SnapshotSource{Lock: &lock, Capture: capture}))
	if err != nil {
		return err
	}
	lock.Lock()
	ending, err := group.Resumed(ctx)
	sent = ending.Last
	lock.Unlock()
	for orders := bufio.NewScanner(os.Stdin); err == nil && orders.Scan(); {
		var last uint64
		last, err = strconv.ParseUint(orders.Text(), 10, 64)
		for message := range numbers(sent+1, last) {
			lock.Lock()
			err = errors.Join(err, group.Send(ctx, message))
			sent++
			lock.Unlock()
		}
	}
	return err
}

func numbers(first, last uint64) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for n := first; n <= last; n++ {
			if !yield(strconv.AppendUint(nil, n, 10)) {
				return
			}
		}
	}
}

// A counter is a mirror's table, or a replica's service. It prints each number
// that it takes, and refuses any but the next.
type counter struct{ last uint64 }

func (c *counter) Apply(message []byte) error {
	if c.last++; string(message) != strconv.FormatUint(c.last, 10) {
		return fmt.Errorf("got %q, want %d", message, c.last)
	}
	_, err := fmt.Println(c.last)
	return err
}

func (c *counter) Reset() { c.last = 0 }

func (c *counter) Synced(id uint64) {
	if id != c.last {
		log.Fatalf("synced as of message %d, with %d", id, c.last)
	}
	log.Print("synced")
}

func (c *counter) Handle(m midplane.Message, record []byte) ([]byte, error) {
	return append(record, m.Data...), c.Apply(m.Data)
}

func (c *counter) Snapshot(w io.Writer) error {
	_, err := fmt.Fprintln(w, c.last)
	return err
}

func (c *counter) Restore(r io.Reader) error {
	_, err := fmt.Fscanln(r, &c.last)
	return err
}

// Recover accepts any state: one that lacks something refuses the next number.
func (c *counter) Recover(error) error { return nil }

func (c *counter) Protected(protected bool) { log.Print("protected: ", protected) }

func (c *counter) Missed(gap *midplane.GapError) { log.Fatal(gap) }
