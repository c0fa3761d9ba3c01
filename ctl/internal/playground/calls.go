package playground

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
)

const service = "Lab"

// AllPlanes stands for every cable of a card.
const AllPlanes = -1

// A CardState describes one card.
type CardState struct {
	Addr midplane.Addr `json:"addr"`
	// PID is the daemon's, or zero if the lab runs none on this card.
	PID    int    `json:"pid"`
	Socket string `json:"socket"`
	Config string `json:"config"`
	Log    string `json:"log"`
	// Namespace is a path that nsenter --net accepts.
	Namespace string `json:"namespace"`
}

// A Fault is a change to a card's cables.
type Fault struct {
	Card  midplane.Addr
	Plane int
	Kind  string        // as on the command line
	Loss  float64       // for loss
	From  midplane.Addr // for block
}

// A Request is the argument of the calls that concern a card, or a process on it.
type Request struct {
	Card   midplane.Addr
	Bare   bool
	PID    int
	Signal syscall.Signal
}

func (c *card) state() CardState {
	state := CardState{Addr: c.addr, Socket: c.socket(), Config: c.configFile(), Log: c.logFile(), Namespace: c.NamespacePath()}
	if c.running() {
		state.PID = c.daemon.Pid
	}
	return state
}

func (h *holder) List(_ Request, states *[]CardState) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, c := range h.cards {
		*states = append(*states, c.state())
	}
	return nil
}

func (h *holder) Add(r Request, _ *bool) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if _, err := h.find(r.Card); err == nil {
		return fmt.Errorf("the lab already has a card %v", r.Card)
	} else if h.closed {
		return err
	}
	slot, err := h.chassis.AddCard()
	if err != nil {
		return err
	}
	if err := h.install(slot, r.Card, h.Bare || r.Bare); err != nil {
		return errors.Join(err, h.remove(h.cards[len(h.cards)-1]))
	}
	return nil
}

func (h *holder) Remove(r Request, _ *bool) error { return h.with(r.Card, h.remove) }

func (h *holder) Enter(r Request, state *CardState) error {
	return h.with(r.Card, func(c *card) error {
		guest, err := os.FindProcess(r.PID) // by descriptor, so a reused id is never hit
		if err != nil {
			return err
		}
		h.guests = append(slices.DeleteFunc(h.guests, releaseIfEnded), guest)
		*state = c.state()
		return nil
	})
}

func releaseIfEnded(p *os.Process) bool {
	return errors.Is(p.Signal(syscall.Signal(0)), os.ErrProcessDone) && p.Release() == nil
}

func (h *holder) Start(r Request, _ *bool) error {
	return h.with(r.Card, func(c *card) error { return c.start(h.Daemon) })
}

func (h *holder) Signal(r Request, _ *bool) error {
	return h.with(r.Card, func(c *card) error { return c.signal(r.Signal) })
}

func (h *holder) Inject(f Fault, _ *bool) error {
	return h.with(f.Card, func(c *card) (err error) {
		if f.Plane < AllPlanes || f.Plane >= len(c.Cables) {
			return fmt.Errorf("the lab has no plane %d: it has %d, counted from 0", f.Plane, len(c.Cables))
		}
		for plane, cable := range c.Cables {
			if f.Plane == AllPlanes || f.Plane == plane {
				err = errors.Join(err, h.inject(f, cable))
			}
		}
		return err
	})
}

func (h *holder) inject(f Fault, cable *lab.Cable) error {
	switch f.Kind {
	case "loss":
		return cable.SetLoss(f.Loss)
	case "cut":
		return cable.Cut()
	case "silence":
		return cable.CutSilently()
	case "block":
		sender, err := h.find(f.From)
		if err != nil {
			return err
		}
		return cable.BlockFrom(sender.Card)
	case "heal":
		err := cable.SetLoss(0)
		for _, sender := range h.cards {
			err = errors.Join(err, cable.UnblockFrom(sender.Card))
		}
		return errors.Join(err, cable.Restore())
	}
	return fmt.Errorf("unknown fault %q", f.Kind)
}

// Down never returns: the caller's answer is the end of its connection.
func (h *holder) Down(Request, *bool) error {
	h.down()
	select {}
}
