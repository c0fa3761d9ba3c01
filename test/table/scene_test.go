package table

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/table"
	"github.com/midplane-net/midplane/test/internal/rig"
)

type plain = map[string]string

// A scene is a route processor and a line card. No pause of the machine changes a role.
type scene struct {
	*chassis
	rp, lc *midplane.Node
}

func newScene(t *testing.T) *scene {
	s := &scene{chassis: newChassis(t)}
	s.config.ExternalArbiter = true
	s.rp, s.lc = s.active("1.1.1"), s.active("1.2.1")
	return s
}

func (s *scene) active(at string) *midplane.Node {
	node := s.open(addr(at))
	s.ok(node.SetRole(midplane.Active))
	return node
}

// serve returns the first writer on a node.
func (s *scene) serve(node *midplane.Node) (*table.Writer, *process) {
	writer, p := s.serveLater(node)
	return writer(), p
}

func (s *scene) serveLater(node *midplane.Node) (func() *table.Writer, *process) {
	writers := make(chan *table.Writer, 16)
	p := s.start(func(ctx context.Context) error {
		return table.Serve(ctx, node, name, func(_ context.Context, w *table.Writer) error {
			writers <- w
			return nil
		})
	})
	return func() *table.Writer { return receive(s, writers) }, p
}

func receive[T any](s *scene, from <-chan T) (got T) {
	s.Helper()
	select {
	case got = <-from:
	case <-s.ctx.Done():
		s.Fatalf("gave up waiting for a %T", got)
	}
	return got
}

func (s *scene) put(w *table.Writer, entries plain) {
	s.Helper()
	for _, key := range slices.Sorted(maps.Keys(entries)) {
		s.ok(w.Put([]byte(key), []byte(entries[key])))
	}
}

func (s *scene) list(w *table.Writer, entries plain) {
	s.Helper()
	listing := w.List()
	s.put(w, entries)
	s.ok(listing.Done())
}

// applied returns once that many copies have had it all.
func (s *scene) applied(w *table.Writer, copies int) (status table.Status) {
	s.Helper()
	s.until("the readers are listed", func() bool {
		var err error
		status, err = w.Applied(s.ctx)
		s.ok(err)
		return len(status.Readers) == copies
	})
	return status
}

func (s *scene) follow(apply func([]table.Change) error, options ...table.Option) *table.Reader {
	s.Helper()
	reader, err := table.Open(s.ctx, s.lc, owner, name, apply, options...)
	s.ok(err)
	s.Cleanup(func() { _ = reader.Close() }) // a test that cares has asked
	return reader
}

func (s *scene) has(source table.Source, want plain) {
	s.Helper()
	got := plain{}
	for key, value := range source.All() {
		got[string(key)] = string(value)
	}
	if !maps.Equal(got, want) {
		s.Fatalf("has %.40v, want %.40v", got, want)
	}
}

// fails expects an error that is target, unless that is nil, and has the phrases.
func (s *scene) fails(err, target error, phrases ...string) {
	s.Helper()
	if err == nil || target != nil && !errors.Is(err, target) {
		s.Fatalf("got error %v, want %v %q", err, target, phrases)
	}
	rig.Contains(s, err.Error(), phrases...)
}

// A diary is a reader's function that notes each change.
type diary struct {
	mu      sync.Mutex
	changes []string
}

func (d *diary) apply(changes []table.Change) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, c := range changes {
		if c.Deleted {
			d.changes = append(d.changes, fmt.Sprintf("-%s", c.Key))
		} else {
			d.changes = append(d.changes, fmt.Sprintf("%s=%s", c.Key, c.Value))
		}
	}
	return nil
}

// got expects just those changes since it was last called.
func (s *scene) got(d *diary, want ...string) {
	s.Helper()
	d.mu.Lock()
	defer d.mu.Unlock()
	if !slices.Equal(d.changes, want) {
		s.Fatalf("the function got %.40q, want %.40q", d.changes, want)
	}
	d.changes = nil
}

func numbered(count int, value string) plain {
	entries := plain{}
	for n := range count {
		entries[fmt.Sprintf("%05d", n)] = value
	}
	return entries
}
