package doctor

import (
	"context"
	"slices"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
	"github.com/midplane-net/midplane/inspect"
)

// recently is how far back an event still describes the chassis.
const recently = 5 * time.Minute

// A report is all that a card tells of itself.
type report struct {
	inspect.Status
	up      []inspect.Peer
	streams []inspect.Stream
	clients []inspect.Client
	events  []inspect.Event
}

func askForReport(card midplane.Card, ctx context.Context) (r *report, err error) {
	r = new(report)
	if r.Status, err = card.Status(ctx); err != nil {
		return nil, err
	}
	if r.up, err = card.Peers(ctx); err != nil {
		return nil, err
	}
	r.up = slices.DeleteFunc(r.up, func(p inspect.Peer) bool { return !p.Up })
	if r.streams, err = card.Streams(ctx); err != nil {
		return nil, err
	}
	if r.clients, err = card.Clients(ctx); err != nil {
		return nil, err
	}
	r.events, err = survey.Recent(card, ctx)
	return r, err
}

func (r *report) mtu() int {
	return slices.MinFunc(r.Planes, func(a, b inspect.Plane) int { return a.MTU - b.MTU }).MTU
}

func (r *report) hears(addr midplane.Addr) bool {
	return slices.ContainsFunc(r.up, func(p inspect.Peer) bool { return p.Addr == addr })
}

// lately returns the events of a kind that still describe the chassis.
func (r *report) lately(kind inspect.EventKind) []inspect.Event {
	return slices.DeleteFunc(slices.Clone(r.events), func(e inspect.Event) bool {
		cured := e.Kind == inspect.ForeignKey && r.hears(e.Addr)
		return e.Kind != kind || cured || r.Time.Sub(e.Time) >= recently
	})
}
