package survey

import (
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// An Event is one of a card's.
type Event struct {
	Card midplane.Addr `json:"card,omitzero"`
	inspect.Event
}

// Recent is the question of what has happened lately.
func Recent(card midplane.Card, ctx context.Context) (events []inspect.Event, _ error) {
	for event, err := range card.Events(ctx, false) {
		if err != nil {
			return nil, err
		}
		events = append(events, event)
	}
	return events, nil
}

// Merge puts the cards' events in order of time. Each card's stay in their own order,
// even if its clock has been set back.
func Merge(results Results[[]inspect.Event]) (merged []Event) {
	for results = slices.Clone(results); ; {
		var next *Result[[]inspect.Event]
		for i, r := range results {
			if len(r.Answer) > 0 && (next == nil || r.Answer[0].Time.Before(next.Answer[0].Time)) {
				next = &results[i]
			}
		}
		if next == nil {
			return merged
		}
		merged, next.Answer = append(merged, Event{next.Card, next.Answer[0]}), next.Answer[1:]
	}
}

// Follow yields the events of every card that is up or comes up, except those shown.
// It goes on after an error that has a Card, and tries that again when it next changes.
func Follow(ctx context.Context, node *midplane.Node, shown []Event) iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		f := follower{node: node, old: map[identity]bool{}, news: make(chan Result[inspect.Event])}
		for _, event := range shown {
			f.old[identify(event)] = true
		}
		defer f.tasks.Wait()
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		f.tasks.Go(func() { cancel(f.followAll(ctx)) })
		for {
			select {
			case r := <-f.news:
				if event := (Event{r.Card, r.Answer}); !f.old[identify(event)] && !yield(event, r.Err) {
					return
				}
			case <-ctx.Done():
				yield(Event{}, context.Cause(ctx))
				return
			}
		}
	}
}

// An identity has the time too, since Seq begins again with each daemon.
type identity struct {
	card midplane.Addr
	seq  uint64
	time int64
}

func identify(e Event) identity { return identity{e.Card, e.Seq, e.Time.UnixNano()} }

type follower struct {
	node     *midplane.Node
	old      map[identity]bool
	news     chan Result[inspect.Event]
	followed sync.Map // of addresses
	tasks    sync.WaitGroup
}

func (f *follower) followAll(ctx context.Context) error {
	f.follow(ctx, f.node.Addr())
	for peer, err := range f.node.WatchPeers(ctx) {
		if err != nil {
			return err
		}
		if peer.Up {
			f.follow(ctx, peer.Addr)
		}
	}
	return nil
}

func (f *follower) follow(ctx context.Context, card midplane.Addr) {
	if _, followed := f.followed.LoadOrStore(card, true); followed {
		return
	}
	f.tasks.Go(func() {
		defer f.followed.Delete(card)
		for event, err := range f.node.Card(card).Events(ctx, true) {
			if ctx.Err() != nil {
				return
			}
			select {
			case f.news <- Result[inspect.Event]{card, event, err}:
			case <-ctx.Done():
			}
		}
	})
}
