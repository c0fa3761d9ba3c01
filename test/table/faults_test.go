package table

import (
	"context"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

// strike causes a fault, while the source goes on.
func (r *run) strike() {
	switch target := pick(r.random, r.cards); r.random.IntN(10) {
	case 0:
		r.note("lose frames")
		r.network.SetFaults(midplanetest.Faults{Loss: 0.1 * r.random.Float64(), Duplication: 0.01, Reordering: 0.05, Jitter: time.Millisecond})
		r.work(60)
	case 1:
		r.note("cut %v", target.addr)
		r.network.Cut(target.addr)
		r.work(r.random.IntN(150))
	case 2:
		r.split()
		r.work(r.random.IntN(150))
	case 3, 4:
		r.takeOver()
	case 5:
		r.reboot(target)
	case 6:
		r.restartDaemon(target)
	case 7:
		r.restartServers(r.servers...)
	default:
		r.restartAgent(pick(r.random, r.agents))
	}
	r.network.SetFaults(midplanetest.Faults{})
	r.network.Heal()
}

// split puts the mates on different sides, and each line card on either.
func (r *run) split() {
	var sides [2][]midplane.Addr
	for side, k := range r.cards {
		if side > 1 {
			side = r.random.IntN(2)
		}
		sides[side] = append(sides[side], k.addr)
	}
	r.note("split %v", sides)
	r.network.Partition(sides[0], sides[1])
}

// takeOver ends a writer's reign.
func (r *run) takeOver() {
	active := r.servers[0]
	if reigning := r.reigning(); len(reigning) > 0 {
		active = r.servers[reigning[0].addr.Side()-1]
	}
	switch r.random.IntN(4) {
	case 0:
		r.reboot(active.card)
	case 1:
		r.restartServers(active)
	case 2:
		r.restartDaemon(active.card)
	default:
		ctx, cancel := context.WithTimeout(r.ctx, time.Second)
		defer cancel()
		r.note("switch over: %v", active.card.node.Switchover(ctx))
	}
}

// reboot takes a card's processes with it.
func (r *run) reboot(k *card) {
	r.note("reboot %v", k.addr)
	k.crash()
	var restarts []func()
	end := func(p *process, start func()) {
		p.cancel()
		restarts = append(restarts, func() {
			_ = p.wait() // it has lost its node
			start()
		})
	}
	for _, s := range r.servers {
		if s.card == k {
			end(s.process, func() { r.serve(s) })
		}
	}
	for _, a := range r.agents {
		if a.card == k {
			end(a.process, func() { r.follow(a) })
		}
	}
	r.work(r.random.IntN(60))
	r.boot(k)
	for _, restart := range restarts {
		restart()
	}
}

func (r *run) restartDaemon(k *card) {
	if k.socket == "" {
		r.reboot(k)
		return
	}
	r.note("restart the daemon of %v", k.addr)
	k.crash()
	r.work(r.random.IntN(40))
	r.boot(k)
}

func (r *run) restartServers(servers ...*server) {
	for _, s := range servers {
		r.note("restart the server on %v", s.card.addr)
		r.ok(s.process.stop())
	}
	for _, s := range servers {
		r.serve(s)
	}
}

func (r *run) restartAgent(a *agent) {
	r.note("restart the reader of %q on %v", a.prefix, a.card.addr)
	r.ok(a.process.stop())
	r.hide(a.card.addr)
	r.work(r.random.IntN(60))
	r.follow(a)
}
