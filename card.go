package midplane

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
)

const (
	cardPatience = 5 * time.Second
	cardRetry    = 50 * time.Millisecond
)

// A Card is any processor of the chassis, as a node can look at it. Looking changes
// nothing, needs no privilege, and leaves no trace in streams, clients or losses.
//
// Its methods are like those of that card's own [Node]. They wait until the deadline of
// their context, or with none for 5 s. They fail at once for a card that is not up, and
// for one of 0.1.0, with [errors.ErrUnsupported].
type Card struct {
	node *Node
	addr Addr
}

// Card returns the processor at addr, or whichever has that role when it is asked.
func (n *Node) Card(addr Addr) Card { return Card{n, addr} }

// Addr returns the address that the card was named by.
func (c Card) Addr() Addr { return c.addr }

// Status is like [Node.Status].
func (c Card) Status(ctx context.Context) (inspect.Status, error) {
	a, err := c.ask(ctx, question{About: aboutStatus})
	return a.Status, err
}

// Peers is like [Node.Peers].
func (c Card) Peers(ctx context.Context) ([]inspect.Peer, error) {
	a, err := c.ask(ctx, question{About: aboutPeers})
	return a.Peers, err
}

// Streams is like [Node.Streams].
func (c Card) Streams(ctx context.Context) ([]inspect.Stream, error) {
	a, err := c.ask(ctx, question{About: aboutStreams})
	return a.Streams, err
}

// Clients is like [Node.Clients].
func (c Card) Clients(ctx context.Context) ([]inspect.Client, error) {
	a, err := c.ask(ctx, question{About: aboutClients})
	return a.Clients, err
}

// Events is like [Node.Events]. Once a processor has answered, a follower stays with it
// through outages and restarts, and adds [inspect.DaemonLost] and [inspect.DaemonBack]
// to its events. Seq begins again after a restart.
func (c Card) Events(ctx context.Context, follow bool) iter.Seq2[inspect.Event, error] {
	if c.addr == c.node.addr {
		return c.node.Events(ctx, follow)
	}
	return func(yield func(inspect.Event, error) bool) {
		a, err := c.ask(ctx, question{About: aboutEvents})
		for ; err == nil; a, err = c.node.Card(a.From).eventsAfter(ctx, a) {
			for _, event := range a.Events {
				if !yield(event, nil) {
					return
				}
			}
			if !follow {
				return
			}
		}
		yield(inspect.Event{}, err)
	}
}

// eventsAfter returns the answer that follows last. For a card that is away it makes
// one up, and so fails only if ctx has ended, or this node.
func (c Card) eventsAfter(ctx context.Context, last answer) (answer, error) {
	if last.away && !clock.Sleep(ctx, cardRetry) {
		return last, ctx.Err()
	}
	asking, cancel := context.WithTimeout(ctx, cardPatience)
	defer cancel()
	next, err := c.ask(asking, question{About: aboutEvents, After: last.Bookmark, Wait: !last.away})
	notice := inspect.Event{Time: time.Now(), Kind: inspect.DaemonBack, Addr: c.addr}
	if err != nil {
		if _, own := c.node.Status(); ctx.Err() != nil || own != nil && !errors.Is(own, ErrDaemonRestarted) {
			return last, cmp.Or(ctx.Err(), own)
		}
		next = answer{From: c.addr, Bookmark: last.Bookmark, away: true}
		notice.Kind, notice.Reason = inspect.DaemonLost, err.Error()
	}
	if next.away != last.away || next.Bookmark.Life != last.Bookmark.Life {
		next.Events = slices.Insert(next.Events, 0, notice)
	}
	return next, nil
}

func (c Card) ask(ctx context.Context, q question) (a answer, err error) {
	if c.addr == c.node.addr {
		return c.node.answer(ctx, q)
	}
	if _, limited := ctx.Deadline(); !limited {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cardPatience)
		defer cancel()
	}
	// A node that is starting, or has just restarted, is up before it listens.
	for again := true; again; again = errors.Is(err, ErrLost) && clock.Sleep(ctx, cardRetry) {
		if err := c.check(); err != nil {
			return a, err
		}
		a, err = c.exchange(ctx, q)
	}
	switch {
	case err != nil:
		return answer{}, fmt.Errorf("midplane: %v does not answer: %w", c.addr, cmp.Or(ctx.Err(), err))
	case a.Failure != "":
		return answer{}, &RemoteError{From: a.From, Text: a.Failure}
	}
	return a, nil
}

// check says why there is no point in asking.
func (c Card) check() error {
	if !c.addr.Valid() {
		return fmt.Errorf("midplane: %v is no card: name a processor or a role, such as 1.2.1 or 1.1", c.addr)
	}
	self, err := c.node.Status()
	if err != nil {
		return err
	}
	peers, err := c.node.Peers()
	if err != nil {
		return err
	}
	peers = append(peers, inspect.Peer{Addr: self.Addr, Up: true, Role: self.Role, Release: self.Release})
	peers = slices.DeleteFunc(peers, func(p inspect.Peer) bool { return !p.Up || p.Addr.Node() != c.addr.Node() })
	switch i := slices.IndexFunc(peers, c.is); {
	case i >= 0 && peers[i].Release == control.FirstRelease:
		return fmt.Errorf("midplane: %v runs %s, which other cards cannot look at: %w", peers[i].Addr, peers[i].Release, errors.ErrUnsupported)
	case i >= 0, len(peers) == 2, len(peers) == 1 && c.addr == c.addr.Node(): // a role may be about to be taken
		return nil
	}
	return fmt.Errorf("midplane: %v is not up, or %v does not hear it", c.addr, self.Addr)
}

func (c Card) is(p inspect.Peer) bool {
	return c.addr == p.Addr || c.addr == p.Addr.Node() && p.Role.HoldsTerm() || c.addr == p.Addr.Standby() && p.Role == Standby
}

// exchange sends a question, and waits for its answer.
func (c Card) exchange(ctx context.Context, q question) (a answer, _ error) {
	q.Token = rand.Uint64()
	text, err := json.Marshal(q, lossless)
	if err != nil {
		return a, err
	}
	answers, err := c.node.ListenContext(ctx, q.answerService())
	if err != nil {
		return a, err
	}
	defer func() { _ = answers.Close() }()
	conn, err := c.node.sendAlone(ctx, c.addr, control.InspectService, text)
	if err != nil {
		return a, err
	}
	defer conn.closeLater()

	// The connection ends if the card's node does, and then no answer will come.
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.node.spawn(func() { cancel(conn.Wait(ctx)) })
	for m, failure := range answers.Messages(ctx) { // which keeps m valid should the node close
		if failure != nil {
			return a, cmp.Or(context.Cause(ctx), failure)
		}
		err = json.Unmarshal(m.Data, &a, lossless)
		_ = answers.Ack(m) // it fails only once the node is closed
		break
	}
	return a, err
}
