package demo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"sync"

	"github.com/midplane-net/midplane"
)

// An identity is the first thing that a card's process reads.
type identity struct {
	Addr      midplane.Addr
	Interface string
	Key       [len(midplane.Key{})]byte // since a Key hides from JSON
}

func writeIdentity(w io.Writer, id identity) error { return json.NewEncoder(w).Encode(id) }

// ServeCard is the life of one card's process. The demo is at the other end of
// both pipes.
func ServeCard(orders io.Reader, reports io.Writer) error {
	var id identity
	decoder := json.NewDecoder(orders)
	if err := decoder.Decode(&id); err != nil {
		return err
	}
	node, err := midplane.Open(midplane.Config{Interfaces: []string{id.Interface}, Addr: id.Addr, Keys: []midplane.Key{id.Key}})
	if err != nil {
		return err
	}
	return errors.Join(serve(node, io.MultiReader(decoder.Buffered(), orders), reports), node.Close())
}

// An agent is the application on a card.
type agent struct {
	node    *midplane.Node
	running sync.WaitGroup
	alarms  alarmSource

	mu      sync.Mutex
	reports *json.Encoder
}

// serve carries out orders until there are no more.
func serve(node *midplane.Node, orders io.Reader, reports io.Writer) error {
	a := &agent{node: node, reports: json.NewEncoder(reports)}
	defer a.running.Wait()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	for decoder := json.NewDecoder(orders); ; {
		var o order
		if err := decoder.Decode(&o); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		a.running.Go(func() {
			result, err := a.perform(ctx, o)
			if err != nil {
				result.Error = err.Error()
			}
			_ = a.tell(report{Answer: &result}) // fails only if the demo has gone
		})
	}
}

func (a *agent) perform(ctx context.Context, o order) (answer, error) {
	switch o.Task {
	case publishRoutes:
		return a.publishRoutes(ctx, o.Routes)
	case installRoutes:
		return a.installRoutes(ctx, o.Routes)
	case logAlarms:
		return answer{}, a.logAlarms(ctx)
	case startAlarms:
		return answer{}, a.alarms.start(ctx, a.node)
	case stopAlarms:
		sent, err := a.alarms.stop(ctx)
		return answer{Count: sent}, err
	case switchOver:
		return answer{}, a.node.Switchover(ctx)
	default:
		status, err := a.node.Status()
		return answer{Transport: status.Transport}, err
	}
}

func (a *agent) tell(r report) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.reports.Encode(r)
}
