package midplane

import (
	"sync/atomic"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
)

// closeLater closes a quiet stream without waiting for it.
func (s *Sender) closeLater() { s.node.spawn(func() { _ = s.Close() }) }

// A routine repeats a task for as long as that says that there is more to do.
type routine struct {
	node    *Node
	period  time.Duration
	task    func() (more bool)
	running atomic.Bool
}

func (r *routine) start() {
	if !r.running.Swap(true) {
		r.node.spawn(r.run)
	}
}

func (r *routine) run() {
	for clock.Sleep(r.node.life, r.period) {
		r.running.Store(false) // first, so that no start is missed
		if !r.task() || r.running.Swap(true) {
			return
		}
	}
}
