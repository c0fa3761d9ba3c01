package midplane

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// maxSpread is over how many instances one connection's calls are spread.
const maxSpread = 64

// A spread has a connection to each instance of a service, for the calls of a connection
// to any. Each of those is to any as well, so a call moves on if its instance goes.
type spread struct {
	spec control.SenderSpec

	mu sync.Mutex
	// The instances were listed when the connection's words said this.
	words   *ring.OutboxWords
	changes uint32
	lanes   []*lane // the next to be used first
}

type lane struct {
	instance control.Instance
	conn     *Sender // once it has been used
	calls    int     // in progress
}

// callAny makes a call on whichever instance has the fewest in progress.
func (s *Sender) callAny(ctx context.Context, room, request []byte) ([]Outcome, error) {
	if s.is(control.StateShut) {
		return nil, s.whyShut()
	}
	l, err := s.spread.take(ctx, s)
	if err != nil {
		return nil, err
	}
	if l == nil { // it waits for the first to come
		return s.ask(ctx, room, request)
	}
	defer s.spread.put(l)
	return l.conn.ask(ctx, room, request)
}

func (p *spread) take(ctx context.Context, s *Sender) (*lane, error) {
	if err := p.relist(ctx, s); err != nil {
		return nil, err
	}
	p.mu.Lock()
	if len(p.lanes) == 0 {
		p.mu.Unlock()
		return nil, nil
	}
	l := slices.MinFunc(p.lanes, func(a, b *lane) int { return a.calls - b.calls })
	p.lanes = append(control.Without(p.lanes, l), l)
	l.calls++
	opened := l.conn != nil
	p.mu.Unlock()
	if opened {
		return l, nil
	}

	spec := p.spec
	spec.Prefer, spec.QueueBytes = l.instance, control.MinQueue
	conn, err := s.node.openSender(ctx, spec, func(o *options) { o.quiet = true })
	if err != nil {
		p.put(l)
		return nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.conn == nil {
		l.conn = conn
	} else {
		conn.closeLater()
	}
	return l, nil
}

// relist begins afresh if the instances may be others. While the daemon is away it
// goes on with those that it knows.
func (p *spread) relist(ctx context.Context, s *Sender) error {
	words := s.words.Load()
	changes := words.State.Load() / control.StateChange
	p.mu.Lock()
	current := p.words == words && p.changes == changes
	p.mu.Unlock()
	if current {
		return nil
	}
	directory, err := s.node.Names(ctx, p.spec.Name)
	if err != nil {
		return ctx.Err()
	}
	var lanes []*lane
	for _, name := range directory.Names {
		if name.Name == p.spec.Name && name.Kind == inspect.Service {
			lanes = append(lanes, &lane{instance: control.Instance{Addr: name.Addr, Number: name.Instance}})
		}
	}
	rand.Shuffle(len(lanes), func(i, j int) { lanes[i], lanes[j] = lanes[j], lanes[i] })
	p.mu.Lock()
	defer p.mu.Unlock()
	if s.life.Err() == nil && (p.words != words || p.changes != changes) {
		p.words, p.changes = words, changes
		p.replace(lanes[:min(len(lanes), maxSpread)])
	}
	return nil
}

func (p *spread) put(l *lane) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if l.calls--; !slices.Contains(p.lanes, l) {
		l.closeIfIdle()
	}
}

func (p *spread) replace(lanes []*lane) {
	for _, l := range p.lanes {
		l.closeIfIdle()
	}
	p.lanes = lanes
}

func (l *lane) closeIfIdle() {
	if l.calls == 0 && l.conn != nil {
		l.conn.closeLater()
	}
}

// close lets the calls in progress finish.
func (p *spread) close() {
	if p != nil {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.replace(nil)
	}
}
