package e2e

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// testTimeout is reached only by a test that is stuck.
const testTimeout = time.Minute

// These tests mostly wait for timers, so by default more run at once than a
// small machine has cores.
func TestMain(m *testing.M) {
	if err := flag.Set("test.parallel", "10"); err != nil {
		panic(err)
	}
	m.Run()
}

var addr = midplane.MustParseAddr

func addrs(texts ...string) (parsed []midplane.Addr) {
	for _, text := range texts {
		parsed = append(parsed, addr(text))
	}
	return parsed
}

// A rig is one test and its chassis. Its methods end the test if they fail.
type rig struct {
	*testing.T
	fabric
	ctx    context.Context
	cancel context.CancelFunc
	tasks  sync.WaitGroup
	// config is what each node starts from.
	config midplane.Config
}

func newRig(t *testing.T, f fabric) *rig {
	r := &rig{T: t, fabric: f, config: midplane.Config{Keys: []midplane.Key{midplane.NewKey()}}}
	r.ctx, r.cancel = context.WithTimeout(t.Context(), testTimeout)
	t.Cleanup(r.tasks.Wait)
	return r
}

// onEveryBackend runs a test, which opens up to four nodes, on all backends at once.
func onEveryBackend(t *testing.T, test func(*rig)) {
	t.Parallel()
	var running sync.WaitGroup
	for name, build := range backends {
		running.Go(func() { t.Run(name, func(t *testing.T) { test(newRig(t, build(t))) }) })
	}
	running.Wait()
}

func (r *rig) ok(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// fails expects an error that is target, unless that is nil, and has the phrases.
func (r *rig) fails(err, target error, phrases ...string) {
	r.Helper()
	wantFailure(r.T, err, target, phrases...)
}

func wantFailure(t *testing.T, err, target error, phrases ...string) {
	t.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v %q", err, target, phrases)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("error %q does not say %q", err, phrase)
		}
	}
}

// spawn runs a task beside the test. Its failure cancels the test's context.
func (r *rig) spawn(task func() error) {
	r.tasks.Go(func() {
		if err := task(); err != nil {
			r.Error(err)
			r.cancel()
		}
	})
}

// join waits for every task.
func (r *rig) join() {
	if r.tasks.Wait(); r.Failed() {
		r.FailNow()
	}
}

func (r *rig) until(what string, condition func() bool) {
	r.Helper()
	for !condition() {
		select {
		case <-r.ctx.Done():
			r.Fatalf("gave up waiting until %s", what)
		case <-time.After(2 * time.Millisecond):
		}
	}
}

// briefly is the context of a call that cannot succeed. Its time runs from when
// the call first waits, so that no pause of the machine ends it before it begins.
func (r *rig) briefly() context.Context {
	return &briefContext{Context: r.ctx, cleanup: r.Cleanup}
}

type briefContext struct {
	context.Context
	cleanup func(func())

	mu    sync.Mutex
	timed context.Context // nil until the first wait
}

func (c *briefContext) Done() <-chan struct{} {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.timed == nil {
		var cancel context.CancelFunc
		c.timed, cancel = context.WithTimeout(c.Context, 100*time.Millisecond)
		c.cleanup(cancel)
	}
	return c.timed.Done()
}

func (c *briefContext) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return cmp.Or(c.timed, c.Context).Err()
}

func (r *rig) tryNode(address string) (*midplane.Node, error) {
	config := r.config
	config.Addr = addr(address)
	node, err := r.open(config)
	if err == nil {
		r.Cleanup(func() { r.explainFailure(node) })
	}
	return node, err
}

func (r *rig) explainFailure(node *midplane.Node) {
	if !r.Failed() {
		return
	}
	for e, err := range node.Events(context.Background(), false) {
		if err == nil { // a closed node has no more to say
			r.Logf("%v at %s: %s %v, %v in term %d %s %s", node.Addr(), e.Time.Format("05.0000"), e.Kind, e.Addr, e.Role, e.Term, e.Stream, e.Reason)
		}
	}
}

func (r *rig) node(address string) *midplane.Node {
	r.Helper()
	return r.nodes(address)[0]
}

// nodes opens side 1 of each logical node first, which makes it the active.
func (r *rig) nodes(addresses ...string) []*midplane.Node {
	r.Helper()
	nodes, errs := make([]*midplane.Node, len(addresses)), make([]error, len(addresses))
	for _, side := range []uint8{1, 2} {
		var opening sync.WaitGroup
		for i, address := range addresses {
			if addr(address).Side() == side {
				opening.Go(func() { nodes[i], errs[i] = r.tryNode(address) })
			}
		}
		opening.Wait()
		r.ok(errors.Join(errs...))
	}
	for _, node := range nodes {
		for _, other := range nodes {
			if other != node {
				r.until("the nodes have found each other", func() bool { return r.peer(node, other.Addr()).Up })
			}
		}
	}
	return nodes
}

func (r *rig) twoCards() (a, b *midplane.Node) {
	r.Helper()
	nodes := r.nodes("1.1.1", "1.2.1")
	return nodes[0], nodes[1]
}

func (r *rig) threeCards() (a, b, c *midplane.Node) {
	r.Helper()
	nodes := r.nodes("1.1.1", "1.2.1", "1.3.1")
	return nodes[0], nodes[1], nodes[2]
}

// pairAndCard opens the logical node 1.1, and the processor 1.2.1.
func (r *rig) pairAndCard() (active, standby, card *midplane.Node) {
	r.Helper()
	nodes := r.nodes("1.1.1", "1.1.2", "1.2.1")
	if r.config.ExternalArbiter {
		r.ok(errors.Join(nodes[0].SetRole(midplane.Active), nodes[2].SetRole(midplane.Active)))
	}
	r.awaitRole(nodes[0], midplane.Active)
	r.awaitRole(nodes[1], midplane.Standby)
	r.until("the mates are linked", func() bool {
		return r.peer(nodes[0], nodes[1].Addr()).Role == midplane.Standby && r.peer(nodes[1], nodes[0].Addr()).Role == midplane.Active &&
			r.peer(nodes[0], nodes[1].Addr()).Link == "up" && r.peer(nodes[1], nodes[0].Addr()).Link == "up"
	})
	return nodes[0], nodes[1], nodes[2]
}

func (r *rig) group(node *midplane.Node, members []midplane.Addr, options ...midplane.Option) *midplane.Group {
	r.Helper()
	group, err := node.NewGroup("fib", members, options...)
	r.ok(err)
	return group
}

func (r *rig) subscribe(node *midplane.Node) *midplane.Receiver {
	r.Helper()
	receiver, err := node.Subscribe("fib")
	r.ok(err)
	return receiver
}

func (r *rig) connect(node *midplane.Node, to string, options ...midplane.Option) *midplane.Sender {
	r.Helper()
	sender, err := node.Connect(addr(to), "alarms", options...)
	r.ok(err)
	return sender
}

func (r *rig) listen(node *midplane.Node) *midplane.Receiver {
	r.Helper()
	receiver, err := node.Listen("alarms")
	r.ok(err)
	return receiver
}

// connection opens two cards, and a connection from one to the other.
func (r *rig) connection(options ...midplane.Option) (*midplane.Sender, *midplane.Receiver) {
	r.Helper()
	a, b := r.twoCards()
	return r.connect(a, "1.2", options...), r.listen(b)
}

func (r *rig) status(node *midplane.Node) inspect.Status {
	r.Helper()
	status, err := node.Status()
	r.ok(err)
	return status
}

func (r *rig) peer(node *midplane.Node, of midplane.Addr) inspect.Peer {
	r.Helper()
	peers, err := node.Peers()
	r.ok(err)
	if i := slices.IndexFunc(peers, func(p inspect.Peer) bool { return p.Addr == of }); i >= 0 {
		return peers[i]
	}
	return inspect.Peer{}
}

func memberOf(sender *midplane.Sender, address string) inspect.Member {
	for _, m := range sender.Stream().Members {
		if m.Addr == addr(address) {
			return m
		}
	}
	return inspect.Member{}
}

func (r *rig) awaitRole(node *midplane.Node, role midplane.Role) (state midplane.RoleState) {
	r.Helper()
	var err error
	for state, err = range node.WatchRole(r.ctx) {
		if err != nil || state.Role == role {
			break
		}
	}
	if err != nil {
		r.Fatalf("%v did not become %v: %v", node.Addr(), role, err)
	}
	return state
}

// switchOver also waits for the caller's mate to learn that it is over.
func (r *rig) switchOver(caller, mate *midplane.Node) {
	r.Helper()
	r.ok(caller.Switchover(r.ctx))
	r.until("the mates agree on the term", func() bool { return r.status(mate).Term == r.status(caller).Term })
}

// events returns a node's events so far of some kinds.
func (r *rig) events(node *midplane.Node, kinds ...inspect.EventKind) (events []inspect.Event) {
	r.Helper()
	for event, err := range node.Events(r.ctx, false) {
		if r.ok(err); slices.Contains(kinds, event.Kind) {
			events = append(events, event)
		}
	}
	return events
}

func (r *rig) awaitEvent(node *midplane.Node, kind inspect.EventKind) (event inspect.Event) {
	r.Helper()
	var err error
	for event, err = range node.Events(r.ctx, true) {
		if err != nil || event.Kind == kind {
			break
		}
	}
	if err != nil {
		r.Fatalf("%v reported no %s: %v", node.Addr(), kind, err)
	}
	return event
}

// names expects a DeliveryError with that cause, and those receivers, whatever their reasons.
func (r *rig) names(err, cause error, want ...midplane.Shortfall) *midplane.DeliveryError {
	r.Helper()
	r.fails(err, cause)
	delivery, ok := errors.AsType[*midplane.DeliveryError](err)
	if !ok || !slices.EqualFunc(delivery.Receivers, want, func(got, want midplane.Shortfall) bool {
		want.Reason = got.Reason
		return got == want && got.Reason != ""
	}) {
		r.Fatalf("got %v, want it to name %v", err, want)
	}
	return delivery
}

// forgive expects a flush to report just that loss, and has the sender forget it.
func (r *rig) forgive(sender *midplane.Sender, lost midplane.Shortfall) {
	r.Helper()
	r.ok(sender.Forgive(r.names(sender.Flush(r.ctx), midplane.ErrLost, lost)))
}
