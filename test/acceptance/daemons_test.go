package acceptance

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

var tolerance = flag.Duration("tolerance", 20*time.Second, "the daemons' link tolerance, which on a busy machine must outlast a restart")

// A shelf is a lab of single cards with daemons, whose application is the test itself.
type shelf struct {
	*rig.Lab
	cards       []string
	daemons     map[string]*rig.Process
	hangTimeout time.Duration

	ctx   context.Context // ends with the first task that fails
	fail  context.CancelCauseFunc
	tasks sync.WaitGroup
}

// newShelf also lets the test run beside others, since its daemons are patient.
func newShelf(t *testing.T, size int) *shelf {
	t.Parallel()
	s := &shelf{daemons: map[string]*rig.Process{}, hangTimeout: 3 * time.Second}
	for node := range size {
		s.cards = append(s.cards, fmt.Sprintf("1.%d.1", node+1))
	}
	s.Lab = rig.NewLab(t, strings.Join(s.cards, ","), "--bare")
	s.ctx, s.fail = context.WithCancelCause(t.Context())
	return s
}

func (s *shelf) start(cards ...string) {
	for _, card := range cards {
		s.daemons[card] = s.Daemon(card, fmt.Sprint("--link-tolerance=", *tolerance), fmt.Sprint("--hang-timeout=", min(*tolerance, s.hangTimeout)))
	}
}

// dial returns as soon as the card's daemon is there.
func (s *shelf) dial(card string) (node *midplane.Node) {
	s.T.Helper()
	s.until("the daemon of "+card, func() bool {
		node, _ = midplane.Dial(s.Socket(card))
		return node != nil
	})
	s.T.Cleanup(func() {
		s.tasks.Wait()
		_ = node.Close() // the test has flushed what it cares for
	})
	return node
}

// spawn runs a task that fails the test at its next wait.
func (s *shelf) spawn(name string, task func() error) {
	s.tasks.Go(func() {
		if err := task(); err != nil {
			s.fail(fmt.Errorf("%s: %w", name, err))
		}
	})
}

func (s *shelf) until(what string, done func() bool) {
	s.T.Helper()
	rig.Eventually(s.T, what, func() bool { return s.ctx.Err() != nil || done() })
	rig.Must(s.T, context.Cause(s.ctx))
}

// must unwraps a result that is there unless the test is broken.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A source is a sender's load: the messages of [numbered], in order.
type source struct {
	name           string
	sent           atomic.Uint64
	stopping, done atomic.Bool
}

// pump passes bursts of messages to send until the source is stopped, and then flushes.
func (s *shelf) pump(name string, sender *midplane.Sender, send func(context.Context, []byte) error) *source {
	from := &source{name: name}
	s.spawn(name, func() error {
		for ; !from.stopping.Load(); time.Sleep(2 * time.Millisecond) {
			for left := 1 << rand.IntN(9); left > 0 && !from.stopping.Load(); left-- {
				if err := send(s.ctx, numbered(from.sent.Load()+1)); err != nil {
					return err
				}
				from.sent.Add(1)
			}
		}
		err := sender.Flush(s.ctx)
		from.done.Store(err == nil)
		return err
	})
	return from
}

// stop returns how many messages the source has sent, once all are consumed.
func (s *shelf) stop(from *source) uint64 {
	s.T.Helper()
	from.stopping.Store(true)
	s.until("the flush of "+from.name, from.done.Load)
	return from.sent.Load()
}

// noise is the same in every process.
var noise = sync.OnceValue(func() []byte {
	bytes := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(bytes) // it never fails
	return bytes
})

// numbered returns a message: mostly small, often of a few frames, and now and then
// larger than a send queue.
func numbered(id uint64) []byte {
	size := 16 + id%100
	if id%2000 == 200 {
		size = 600 << 10
	} else if id%20 == 0 {
		size = 5000
	}
	return noise()[id%100_003:][:size]
}

// digest is the reply to a request.
func digest(request []byte) []byte { return request[:16] }

// calling returns a way to send each message as a request, and check its reply.
func calling(conn *midplane.Sender) func(context.Context, []byte) error {
	return func(ctx context.Context, request []byte) error {
		reply, err := conn.Call(ctx, request)
		if err == nil && string(reply) != string(digest(request)) {
			return errors.New("a call got another's reply")
		}
		return err
	}
}
