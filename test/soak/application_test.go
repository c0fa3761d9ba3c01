package soak

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane"
)

// A flow is one kind of traffic, and the name of its group or service. Every
// application sends and receives each.
type flow string

const (
	multicast   flow = "multicast"    // to every other processor
	toPair      flow = "to-pair"      // a connection that follows the active
	toNeighbour flow = "to-neighbour" // a connection to one processor
	datagrams   flow = "datagrams"
	calls       flow = "calls"
)

var flows = []flow{multicast, toPair, toNeighbour, datagrams, calls}

// streamed reports whether a flush of the flow is a promise about its messages.
func (f flow) streamed() bool { return f != datagrams && f != calls }

// What the test tells an application, a line each.
const (
	orderSwitchover = "switchover"
	orderHeavy      = "heavy" // one more multicast, which begins with a large message
	orderFinish     = "finish"
)

// A brief is what an application is started with.
type brief struct {
	Addr   midplane.Addr
	All    []midplane.Addr // the pair comes first
	Socket string
	load
}

type load struct {
	Pause time.Duration // between bursts, on average
	// Bursts is the most in a sender's life. Large messages come only after the third.
	Bursts int
}

type application struct {
	brief
	node      *midplane.Node
	finishing atomic.Bool
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// persist outlasts a daemon that is down, or has yet to miss this application's
// predecessor. The test notices if that goes on for too long.
func persist[T any](open func() (T, error)) T {
	for tries := 1; ; tries++ {
		opened, err := open()
		if err == nil {
			return opened
		}
		if tries%200 == 0 {
			log.Print("still trying: ", err)
		}
		time.Sleep(50 * time.Millisecond)
	}
}

func runApplication(b brief) {
	log.SetPrefix(b.Addr.String() + ": ")
	a := &application{brief: b, node: persist(func() (*midplane.Node, error) { return midplane.Dial(b.Socket) })}
	ctx := context.Background()
	var senders sync.WaitGroup
	for _, f := range flows {
		go a.consume(ctx, f)
		senders.Go(func() {
			for !a.finishing.Load() {
				a.produce(ctx, f, false)
			}
		})
	}
	for orders := bufio.NewScanner(os.Stdin); orders.Scan(); {
		switch orders.Text() {
		case orderSwitchover:
			go func() {
				if a.node.Switchover(ctx) == nil { // a fault may well prevent it
					a.note(entry{Kind: switched})
				}
			}()
		case orderHeavy:
			senders.Go(func() { a.produce(ctx, multicast, true) })
		case orderFinish:
			a.finishing.Store(true)
			senders.Wait()
			a.note(entry{Kind: finished})
		}
	}
}

// note makes one write, which a pipe keeps whole.
func (a *application) note(e entry) {
	e.Who, e.PID = a.Addr, os.Getpid()
	check(json.NewEncoder(os.Stdout).Encode(e))
}

func (a *application) consume(ctx context.Context, f flow) {
	open := a.node.Listen
	if f == multicast {
		open = a.node.Subscribe
	}
	receiver := persist(func() (*midplane.Receiver, error) { return open(string(f)) })
	for m, err := range receiver.Messages(ctx) {
		if gap, ok := errors.AsType[*midplane.GapError](err); ok {
			a.note(entry{Kind: missed, Flow: f, Stream: gap.Stream, First: gap.First, ID: gap.Last})
			continue
		}
		check(err)
		token, id := header(m.Data)
		if f.streamed() {
			id = m.ID
		}
		if !bytes.Equal(m.Data, f.message(token, id)) {
			log.Fatalf("%s: message %d from %v is altered", f, id, m.From)
		}
		a.note(entry{Kind: consumed, Flow: f, Stream: m.Stream, Token: token, ID: id, Repeat: m.Repeat})
		if m.Request {
			_ = receiver.Reply(ctx, m, m.Data, nil) // the caller is told if it fails
		}
	}
}

func (a *application) others() []midplane.Addr {
	return slices.DeleteFunc(slices.Clone(a.All), func(addr midplane.Addr) bool { return addr == a.Addr })
}

func (a *application) open(f flow) (*midplane.Sender, error) {
	to := a.All[0].Node()
	if to == a.Addr.Node() {
		to = a.All[2].Node()
	}
	switch f {
	case multicast:
		group, err := a.node.NewGroup(string(f), a.others())
		if err != nil {
			return nil, err
		}
		return group.Sender, nil
	case datagrams:
		return a.node.Datagrams(to, string(f))
	case toNeighbour:
		to = a.All[(slices.Index(a.All, a.Addr)+1)%len(a.All)]
	default:
	}
	return a.node.Connect(to, string(f))
}

// produce is the life of one sender. Lives are short, so that leaks add up.
func (a *application) produce(ctx context.Context, f flow, heavy bool) {
	s := stream{application: a, flow: f, token: rand.Uint64()&^heavyBit | 1}
	if heavy {
		s.token |= heavyBit
	}
	s.sender = persist(func() (*midplane.Sender, error) { return a.open(f) })
	defer func() { _ = s.sender.Close() }() // the last flush has said it all
	step := s.burst
	if f == calls {
		step = s.call
	}
	for range 1 + rand.IntN(a.Bursts) {
		err := step(ctx)
		if a.finishing.Load() || errors.Is(err, midplane.ErrNotActive) || errors.Is(err, midplane.ErrDaemonRestarted) {
			return
		}
		if err != nil && !errors.Is(err, midplane.ErrLost) {
			check(fmt.Errorf("%s: %w", f, err))
		}
		time.Sleep(rand.N(2 * a.Pause))
	}
}

type stream struct {
	*application
	flow        flow
	sender      *midplane.Sender
	token, last uint64
}

func (s *stream) burst(ctx context.Context) (err error) {
	report := entry{Kind: flushed, Flow: s.flow, Token: s.token, First: s.last + 1}
	for n := 1 + rand.IntN(16); n > 0 && err == nil; n-- {
		if err = s.sender.Send(ctx, s.flow.message(s.token, s.last+1)); err == nil {
			s.last++
		}
	}
	flushErr := s.sender.Flush(ctx)
	short, named := errors.AsType[*midplane.DeliveryError](flushErr)
	if named {
		for _, r := range short.Receivers {
			report.Short = append(report.Short, shortfall{r.Addr, r.First, r.Last})
		}
		_ = s.sender.Forgive(short) // one that has failed is not used again
	}
	if report.ID = s.last; flushErr == nil || named {
		s.note(report)
	}
	return errors.Join(err, flushErr)
}

func (s *stream) call(ctx context.Context) error {
	// Nothing bounds the wait for a reply but the caller.
	ctx, cancel := context.WithTimeout(ctx, patience/4)
	defer cancel()
	s.last++
	request := s.flow.message(s.token, s.last)
	reply, err := s.sender.Call(ctx, request)
	report := entry{Kind: answered, Flow: s.flow, Token: s.token, ID: s.last}
	switch {
	case err == nil && !bytes.Equal(reply, request):
		return fmt.Errorf("call %d got another's reply", s.last)
	case errors.Is(err, midplane.ErrNotDelivered):
		report.Kind, report.Why = undelivered, err.Error()
	case errors.Is(err, midplane.ErrNoReply), errors.Is(err, midplane.ErrOutcomeUnknown), errors.Is(err, context.DeadlineExceeded):
		report.Kind = unanswered
	case err != nil:
		return err
	}
	s.note(report)
	return nil
}
