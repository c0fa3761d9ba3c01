package netconn

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/net/nettest"
	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/midplanetest"
)

func TestItIsANetConn(t *testing.T) {
	either(t, func(r *rig, open func(string) *midplane.Node) {
		l, from := r.listen(open("1.1.1")), open("1.2.1")
		nettest.TestConn(r.T, func() (net.Conn, net.Conn, func(), error) {
			client, err := Dial(r.ctx, from, addr("1.1"), service)
			if err != nil {
				return nil, nil, nil, err
			}
			server, err := l.Accept()
			return client, server, func() { _, _ = client.Close(), server.Close() }, err
		})
	})
}

// echo has server send back all that client writes, which is want, and then half-close.
// The events come in between, each just as the bytes are moving again.
func (r *rig) echo(client, server *Conn, want []byte, events ...func()) {
	r.Helper()
	var tasks errgroup.Group
	tasks.Go(func() error {
		_, err := io.Copy(server, server)
		return errors.Join(err, server.CloseWrite())
	})
	tasks.Go(func() error {
		for piece := range slices.Chunk(want, 1000) {
			if _, err := client.Write(piece); err != nil {
				return err
			}
		}
		return client.CloseWrite()
	})
	rest := want
	for _, event := range events {
		r.ok(r.rest(io.LimitReader(client, window/2), rest[:window/2]))
		rest = rest[window/2:]
		event()
	}
	r.ok(r.rest(client, rest))
	r.ok(tasks.Wait())
}

func TestBytesPassABadNetworkUntilHalfClose(t *testing.T) {
	r := newRig(t)
	l, from := r.listen(r.node("1.1.1")), r.node("1.2.1")
	r.SetFaults(midplanetest.Faults{Loss: 0.03, Duplication: 0.03, Reordering: 0.03, Jitter: time.Millisecond})
	client, server := r.pair(from, "1.1.1", l)
	r.echo(client, server, noise(2*window))
	_, err := client.Write([]byte("more"))
	r.fails(err, syscall.EPIPE, "->1.1.1:service")
}

func TestAWriteTimeoutSaysHowMuchWasTaken(t *testing.T) {
	r := newRig(t)
	l, from := r.listen(r.node("1.1.1")), r.node("1.2.1")
	client, server := r.pair(from, "1.1", l)
	data, taken := noise(2*window), 0
	for taken < window*9/10 {
		r.ok(client.SetWriteDeadline(time.Now().Add(20 * time.Millisecond)))
		n, err := client.Write(data[taken:])
		r.fails(err, os.ErrDeadlineExceeded, "")
		taken += n
	}
	r.talk(r.pair(from, "1.1", l)) // the one that is not read holds up no other
	r.ok(client.Close())
	r.ok(r.rest(server, data[:taken]))
}

func TestWhatWasWrittenOutlivesAProcessThatCloses(t *testing.T) {
	r := newRig(t)
	r.config = midplane.Config{}
	l, from := r.listen(r.node("1.1.1")), r.node("1.2.1")
	client, server := r.pair(from, "1.1", l)
	data := noise(window / 4)
	r.write(client, data)
	r.ok(client.Close())
	r.Crash(from.Addr())
	r.ok(r.rest(server, data))
}

func TestAPeerThatDiesIsAReset(t *testing.T) {
	t.Parallel()
	t.Run("process", func(t *testing.T) {
		r := newRig(t)
		l, d := r.listen(r.node("1.1.1")), r.daemon("1.2.1")
		client, server := r.pair(d.client, "1.1", l)
		r.write(client, []byte("last words"))
		r.ok(d.server.Evict(os.Getpid()))
		r.fails(r.rest(server, []byte("last words")), syscall.ECONNRESET, "1.2.1 died")
		_, err := server.Write([]byte("hello?"))
		r.fails(err, syscall.ECONNRESET, "")
		r.fails(r.rest(client, nil), midplane.ErrEvicted, "")
	})
	t.Run("card", func(t *testing.T) {
		r := newRig(t)
		r.config = midplane.Config{}
		l, from := r.listen(r.node("1.1.1")), r.node("1.2.1")
		client, _ := r.pair(from, "1.1", l)
		r.Crash(addr("1.1.1"))
		r.fails(r.rest(client, nil), syscall.ECONNRESET, "1.1.1 is out of reach")
	})
}

func TestNoByteIsLostOrRepeatedAsDaemonsRestart(t *testing.T) {
	r := newRig(t)
	a, b := r.daemon("1.1.1"), r.daemon("1.2.1")
	client, server := r.pair(b.client, "1.1", r.listen(a.client))
	r.echo(client, server, noise(5*window), a.restart, b.restart, a.kill, b.kill)
}

func TestAMessageThatComesAgainIsReadOnce(t *testing.T) {
	var c Conn
	message := func(id uint64, data string) midplane.Message { return midplane.Message{ID: id, Data: []byte(data)} }
	err := errors.Join(c.take([]midplane.Message{message(1, "a"), message(2, "b")}), c.take([]midplane.Message{message(1, "a")}),
		c.take([]midplane.Message{message(2, "b"), message(3, "c")}))
	if got := c.unread.String(); got != "abc" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAPeerThatBreaksTheRulesIsReset(t *testing.T) {
	for want, m := range map[string]midplane.Message{
		"more than its window": {ID: 1, Data: bytes.Repeat([]byte{0}, window+1)},
		"a signal of 0 bytes":  {ID: 1, Priority: signal},
	} {
		if err := new(Conn).take([]midplane.Message{m}); !isReset(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want a reset that says %q", err, want)
		}
	}
}

func TestClosedConnectionsLeaveNothingBehind(t *testing.T) {
	either(t, func(r *rig, open func(string) *midplane.Node) {
		to, from := open("1.1.1"), open("1.2.1")
		l := r.listen(to)
		var conns []*Conn
		r.SetFaults(midplanetest.Faults{Delay: 3 * time.Millisecond}) // so that the two closes cross
		for range 5 {
			client, server := r.pair(from, "1.1", l)
			var closing errgroup.Group
			closing.Go(server.Close)
			r.ok(errors.Join(client.Close(), closing.Wait()))
			r.fails(client.Close(), net.ErrClosed, "")
			conns = append(conns, client, server)
		}
		for _, c := range conns {
			r.until("the receiver is closed", func() bool { return errors.Is(c.in.Ack(midplane.Message{}), midplane.ErrClosed) })
		}
		for _, node := range []*midplane.Node{to, from} {
			r.until("the streams are gone", func() bool {
				streams, err := node.Streams()
				r.ok(err)
				return !slices.ContainsFunc(streams, func(s inspect.Stream) bool { return s.Name == service || strings.Contains(s.Name, "/conn/") })
			})
			status, err := node.Status()
			if lost, counted := status.Counters["messages_lost"]; err != nil || !counted || lost > 0 {
				r.Errorf("%v counts %d messages as lost: %v", node.Addr(), lost, err)
			}
		}
	})
}
