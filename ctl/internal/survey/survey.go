// Package survey asks many cards side by side, so that a slow one holds up no other.
package survey

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/midplane-net/midplane"
)

// A Question is put to one card, as the methods of [midplane.Card] are.
type Question[T any] func(midplane.Card, context.Context) (T, error)

// A Result is what one card has answered, or why it has not.
type Result[T any] struct {
	Card   midplane.Addr
	Answer T
	Err    error
}

// Results are in order of address.
type Results[T any] []Result[T]

// Err names every card that has not answered.
func (results Results[T]) Err() (err error) {
	for _, r := range results {
		err = errors.Join(err, r.Err)
	}
	return err
}

// All asks the node's own card, and every other that it has known.
func All[T any](ctx context.Context, node *midplane.Node, ask Question[T]) (Results[T], error) {
	peers, err := node.Peers()
	if err != nil {
		return nil, err
	}
	cards := []midplane.Addr{node.Addr()}
	for _, peer := range peers {
		cards = append(cards, peer.Addr)
	}
	return Some(ctx, node, ask, cards...), nil
}

// Some asks those cards.
func Some[T any](ctx context.Context, node *midplane.Node, ask Question[T], cards ...midplane.Addr) Results[T] {
	results := make(Results[T], len(cards))
	var asking sync.WaitGroup
	for i, card := range slices.Sorted(slices.Values(cards)) {
		asking.Go(func() {
			answer, err := ask(node.Card(card), ctx)
			results[i] = Result[T]{card, answer, err}
		})
	}
	asking.Wait()
	return results
}
