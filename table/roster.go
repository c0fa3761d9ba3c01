package table

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// A roster is the copies of a table that the directory lists, and a connection to each.
type roster struct {
	mu       sync.Mutex
	contacts map[contactKey]*contact
}

// A contactKey outlasts a restart of the copy's daemon.
type contactKey struct {
	addr    midplane.Addr
	service string
}

type contact struct {
	name   inspect.Name
	listed context.Context
	unlist context.CancelFunc

	dialing sync.Mutex
	conn    *midplane.Sender
}

// An answer is what a copy has said, or why it has not.
type answer struct {
	state
	from *contact // nil for this process's own
	err  error
}

func (a *answer) serves() bool {
	return a.from != nil && strings.HasSuffix(a.from.name.Name, "/"+servedCopy)
}

// enrol makes the roster those names, and returns the copies that are no longer among them.
func (r *roster) enrol(names []inspect.Name) (gone []*contact) {
	r.mu.Lock()
	defer r.mu.Unlock()
	before := r.contacts
	r.contacts = map[contactKey]*contact{}
	for _, name := range names {
		key := contactKey{name.Addr, name.Name}
		if name.Kind != inspect.Service {
			continue
		}
		if r.contacts[key] = before[key]; before[key] == nil {
			c := &contact{name: name}
			c.listed, c.unlist = context.WithCancel(context.Background())
			r.contacts[key] = c
		}
		delete(before, key)
	}
	for _, c := range before {
		c.close()
	}
	return slices.Collect(maps.Values(before))
}

func (r *roster) all() []*contact {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.contacts))
}

func (r *roster) close() { r.enrol(nil) }

// askAll asks every copy at once, and waits that long.
func (r *roster) askAll(ctx context.Context, node *midplane.Node, q question, wait time.Duration) []*answer {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return each(r.all(), func(c *contact) *answer { return c.ask(ctx, node, q) })
}

func each(contacts []*contact, ask func(*contact) *answer) []*answer {
	answers := make([]*answer, len(contacts))
	var asking sync.WaitGroup
	for i, c := range contacts {
		asking.Go(func() { answers[i] = ask(c) })
	}
	asking.Wait()
	return answers
}

// ask gives up when the copy is no longer listed.
func (c *contact) ask(ctx context.Context, node *midplane.Node, q question) *answer {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.listed, cancel)()
	a := &answer{from: c}
	conn, err := c.connect(ctx, node)
	if a.err = err; err == nil {
		a.state, a.err = askState(ctx, conn.AppendCall, q)
	}
	if errors.Is(a.err, midplane.ErrDaemonRestarted) {
		c.hangUp()
	}
	return a
}

func (c *contact) connect(ctx context.Context, node *midplane.Node) (_ *midplane.Sender, err error) {
	c.dialing.Lock()
	defer c.dialing.Unlock()
	if err = c.listed.Err(); c.conn == nil && err == nil {
		c.conn, err = dial(ctx, node, c.name.Addr, c.name.Name)
	}
	return c.conn, err
}

func (c *contact) close() {
	c.unlist()
	c.hangUp()
}

func (c *contact) hangUp() {
	c.dialing.Lock()
	defer c.dialing.Unlock()
	closeLater(c.conn)
	c.conn = nil
}
