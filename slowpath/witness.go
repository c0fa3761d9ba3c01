package slowpath

import (
	"slices"
	"time"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// A witness answers standbys that ask whether it hears their actives.
type witness struct {
	*Path
	cases []*hearing
}

// A hearing is the probing of one active. It outlasts an inquiry, so that
// echoes alone cannot satisfy one inquiry after another for ever.
type hearing struct {
	*prober
	standby *control.Peer
	inquiry uint64
	askedAt time.Duration
	verdict wire.SignalKind // zero until reached
}

func (w *witness) inquired(standby *control.Peer, inquiry uint64) {
	if w.discovery.listening() { // it may not have found the active yet
		return
	}
	h := w.hearingOf(standby.Addr.Mate())
	if h == nil {
		h = &hearing{prober: w.newProber(standby.Addr.Mate())}
		w.cases = append(w.cases, h)
	}
	h.standby, h.askedAt = standby, w.Now
	switch {
	case h.inquiry != inquiry:
		h.inquiry, h.verdict = inquiry, 0
		h.reset()
		h.due = w.Now
		if active := w.present(h.target); active != nil {
			h.heard = active.Heard
		} else {
			h.conclude(false)
		}
	case h.verdict != 0:
		w.signal(standby, h.verdict, inquiry)
	}
}

func (w *witness) hearingOf(target wire.Addr) *hearing {
	if i := slices.IndexFunc(w.cases, func(h *hearing) bool { return h.target == target }); i >= 0 {
		return w.cases[i]
	}
	return nil
}

// conclude tells the standby whether the target answered, as an active.
func (h *hearing) conclude(answered bool) {
	if h.verdict != 0 {
		return
	}
	h.verdict = wire.SignalUnheard
	if peer := h.present(h.target); answered && peer != nil && peer.Status.Role.HoldsTerm() {
		h.verdict = wire.SignalHeard
	}
	h.signal(h.standby, h.verdict, h.inquiry)
}

// alive takes a sign of life that does not say in which role. If the target was
// not known as active, only its sealed answer, with its status, will do.
func (h *hearing) alive() {
	if peer := h.present(h.target); peer != nil && peer.Status.Role.HoldsTerm() {
		h.conclude(true)
	} else {
		h.pingAt = 0
	}
}

func (w *witness) echoed(target wire.Addr, seq wire.Seq) {
	if h := w.hearingOf(target); h != nil && h.echoed(seq) {
		h.alive()
	}
}

func (w *witness) ponged(from *control.Peer, id uint64) {
	if h := w.hearingOf(from.Addr); h != nil && h.ponged(id) {
		h.conclude(true)
	}
}

func (w *witness) run() {
	w.cases = slices.DeleteFunc(w.cases, func(h *hearing) bool { return w.Now >= h.askedAt+w.LinkTolerance/2 })
	for _, h := range w.cases {
		if h.verdict != 0 {
			continue
		}
		if h.step() {
			h.alive()
		} else if h.silent() {
			h.conclude(false)
		}
	}
}

func (w *witness) deadline() time.Duration {
	due := control.Never
	for _, h := range w.cases {
		if h.verdict == 0 {
			due = min(due, h.due)
		}
	}
	return due
}
