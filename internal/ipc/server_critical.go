package ipc

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/driver"
	"github.com/midplane-net/midplane/wire"
)

// A refused handover is tried ever less often, since each leaves an event.
const (
	firstHandover = 100 * time.Millisecond
	lastHandover  = 5 * time.Second
)

// returnTime is how long a new daemon that is active waits for the applications
// of the last, before it hands the role over.
const returnTime = 2 * time.Second

// CheckApplication returns what is wrong with a critical application's name.
func CheckApplication(name string) error {
	if name == "" || len(name) > wire.MaxName {
		return fmt.Errorf("midplane: an application's name must have 1 to %d bytes, not %d", wire.MaxName, len(name))
	}
	return nil
}

func declareCritical(_ context.Context, s *serverConn, r *request) (result, error) {
	name, criticalApps := string(r.Name), &s.server.criticalApps
	if err := CheckApplication(name); err != nil {
		return result{}, err
	}
	h := &resource{quota: criticalQuota, release: func() {
		criticalApps.leave(s.listener, name, s.ctx.Err() == nil)
	}}
	return s.acquire(h, func() ([]*os.File, error) { return nil, criticalApps.enter(s.listener, name) })
}

// criticalApps are the applications that the processor cannot do without.
type criticalApps struct {
	node *driver.Driver

	mu     sync.Mutex
	byName map[string]*criticalApp
}

type criticalApp struct {
	holders      int
	stopGivingUp func() // set while it is dead
	dirs         map[criticalDir]bool
}

func (a *criticalApps) named(name string) *criticalApp {
	if a.byName[name] == nil {
		a.byName[name] = &criticalApp{dirs: map[criticalDir]bool{}}
	}
	return a.byName[name]
}

// inherit counts the last daemon's applications as dead until they are back.
func (a *criticalApps) inherit(via *listener) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	names, err := via.criticalDir.names()
	if err != nil {
		return fmt.Errorf("midplane: recall the critical applications: %w", err)
	}
	for _, name := range names {
		app := a.named(name)
		if app.dirs[via.criticalDir] = true; app.holders == 0 && app.stopGivingUp == nil {
			app.stopGivingUp = a.giveUpRole(fmt.Errorf("its critical application %q is not back since the daemon restarted", name), returnTime)
		}
	}
	return nil
}

func (a *criticalApps) enter(via *listener, name string) error {
	a.mu.Lock()
	defer a.mu.Unlock()
	if err := via.criticalDir.add(name); err != nil {
		return fmt.Errorf("midplane: note the critical application for the next daemon: %w", err)
	}
	app := a.named(name)
	if app.stopGivingUp != nil {
		app.stopGivingUp()
	}
	app.holders, app.stopGivingUp, app.dirs[via.criticalDir] = app.holders+1, nil, true
	return nil
}

func (a *criticalApps) leave(via *listener, name string, released bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	app := a.byName[name]
	switch app.holders--; {
	case app.holders > 0:
	case released:
		for l := range app.dirs {
			l.remove(name)
		}
		delete(a.byName, name)
	case via.ctx.Err() == nil: // a daemon that stops hangs up on applications that are alive
		app.stopGivingUp = a.giveUpRole(fmt.Errorf("its critical application %q has died", name), 0)
	}
}

// giveUpRole keeps the role away from this processor, as far as it can, until stop.
// That outlasts the call of Serve, since the application stays dead.
func (a *criticalApps) giveUpRole(why error, grace time.Duration) (stop func()) {
	ready, _ := a.node.AddHook(func(_ context.Context, stage control.HookStage) error { // a stopped node has no role
		if stage == control.Consenting {
			return why
		}
		return nil
	})
	ctx, cancel := context.WithCancel(a.node.Life())
	go a.handOver(ctx, grace)
	return func() {
		cancel()
		ready()
	}
}

// handOver goes on after a success, since a takeover may bring the role back.
func (a *criticalApps) handOver(ctx context.Context, grace time.Duration) {
	for pause, refusals := grace, 0; clock.Sleep(ctx, pause); pause = control.Backoff(firstHandover, refusals, lastHandover) {
		if status, err := a.node.Status(); err == nil && status.Role == wire.Active && a.node.Switchover(ctx) != nil {
			refusals++
		} else {
			refusals = 0
		}
	}
}
