package ipc

import (
	"errors"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/handle"
)

func TestAUsersConnectionsShareOneQuota(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	dialAs := func(uid int) *Client {
		d.mu.Lock()
		d.identify = func(*net.UnixConn) (identity, error) { return identity{uid: uid}, nil }
		d.mu.Unlock()
		return d.dial(t)
	}
	first, second, other := dialAs(60001), dialAs(60001), dialAs(60002)
	open := func(c *Client, queueBytes int) (backend.Sender, error) {
		spec := connectionSpec("s")
		spec.QueueBytes = queueBytes
		return openPlain(c, spec)
	}
	for _, c := range []struct{ queueBytes, limit int }{{control.MaxQueue, maxQueueBytes / control.MaxQueue}, {control.MinQueue, senderQuota.limit}} {
		var held []backend.Sender
		for i := range c.limit + 1 {
			s, err := open([]*Client{first, second}[i%2], c.queueBytes)
			if i == c.limit {
				if !errors.Is(err, control.ErrLimit) {
					t.Fatalf("after %d queues of %d bytes: %v", i, c.queueBytes, err)
				}
				s, err = open(other, c.queueBytes)
			}
			must(t, err)
			held = append(held, s)
		}
		for _, s := range held {
			s.Close()
		}
	}
}

func TestAStreamThatDrainsCountsAgainstItsUser(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	d.mu.Lock()
	d.identify = func(*net.UnixConn) (identity, error) { return identity{uid: 60001}, nil }
	must(t, d.node.Do(func(e *engine.Engine) { e.Fast.LinkTolerance = time.Hour })) // for which a stream drains
	d.mu.Unlock()
	first, err := Dial(d.socket)
	must(t, err)
	s, err := openPlain(first, connectionSpec("s"))
	must(t, err)
	producer := handle.NewProducer(s.outbox)
	must(t, producer.Put([]byte("nobody listens yet")))
	s.Close()
	must(t, first.Close())
	d.awaitConns(t, 0)

	second := d.dial(t)
	charged := func() int {
		a := d.listConns()[0].usage
		a.mu.Lock()
		defer a.mu.Unlock()
		return a.queueBytes
	}
	d.awaitConns(t, 1)
	if got, want := charged(), connectionSpec("s").QueueBytes; got != want {
		t.Fatalf("the user is charged for %d bytes, want %d", got, want)
	}
	receiver, err := second.OpenReceiver(t.Context(), control.ReceiverSpec{Name: "s"})
	must(t, err)
	defer receiver.Close()
	consumer := handle.NewConsumer(receiver.Inbox().Cursors, receiver.Inbox().Source, clock.Now)
	until(t, "the message has come", consumer.Ready)
	data, _, _ := consumer.Peek()
	consumer.Take(len(data))
	consumer.Consume(consumer.Position())
	receiver.Kick()
	until(t, "the user is refunded", func() bool { return charged() == 0 })
}

func TestClosingGivesUpOnAFrozenDaemon(t *testing.T) {
	t.Parallel()
	d := startDaemon(t)
	c := d.dial(t)
	s, err := openPlain(c, connectionSpec("s"))
	must(t, err)
	s.Shut()

	frozen, thaw := make(chan struct{}), make(chan struct{})
	var freezing sync.WaitGroup
	defer freezing.Wait()
	defer close(thaw)
	freezing.Go(func() {
		_ = d.node.Do(func(*engine.Engine) {
			close(frozen)
			<-thaw
		})
	})
	<-frozen
	if err := s.Wait(t.Context(), func() bool { return false }); !errors.Is(err, errSilent) {
		t.Fatalf("the wait ended with %v", err)
	}
	s.Close()
	must(t, c.Close())
}

func TestReportsKeepNamesAsTheyAre(t *testing.T) {
	c := startDaemon(t).dial(t)
	for _, name := range []string{"plain", "\xff\xfe", `"quoted"`, "`raw`"} {
		s, err := openPlain(c, connectionSpec(name))
		must(t, err)
		report, reportErr := s.Report()
		streams, streamsErr := c.Streams()
		clients, err := c.Clients()
		must(t, errors.Join(reportErr, streamsErr, err))
		got := []string{report.Name, streams[len(streams)-1].Name, clients[0].Handles[0].Name}
		if !slices.Equal(got, []string{name, name, name}) {
			t.Errorf("%q is reported as %q", name, got)
		}
		s.Close()
	}
}
