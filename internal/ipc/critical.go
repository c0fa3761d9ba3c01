package ipc

import (
	"context"
	"fmt"
	"os"
	"sync"
	"time"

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

// Critical has the daemon hand the role over if the connection ends before
// release or Close.
func (c *Client) Critical(name string) (release func(), err error) {
	return c.declare(request{Call: "critical", Name: []byte(name)})
}

func declareCritical(_ context.Context, s *session, r *request) (result, error) {
	name, vitals := string(r.Name), &s.server.vitals
	if err := CheckApplication(name); err != nil {
		return result{}, err
	}
	h := &holding{quota: criticalQuota, release: func() {
		vitals.leave(s.serving, name, s.ctx.Err() == nil)
	}}
	return s.hold(h, func() ([]*os.File, error) { return nil, vitals.enter(s.serving, name) })
}

// vitals are the applications that the processor cannot do without.
type vitals struct {
	node *driver.Driver

	mu     sync.Mutex
	byName map[string]*vital
}

type vital struct {
	holders int
	revive  func() // set while it is dead
	ledgers map[ledger]bool
}

func (v *vitals) named(name string) *vital {
	if v.byName[name] == nil {
		v.byName[name] = &vital{ledgers: map[ledger]bool{}}
	}
	return v.byName[name]
}

// inherit counts the last daemon's applications as dead until they are back.
func (v *vitals) inherit(under *serving) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	names, err := under.ledger.names()
	if err != nil {
		return fmt.Errorf("midplane: recall the critical applications: %w", err)
	}
	for _, name := range names {
		app := v.named(name)
		if app.ledgers[under.ledger] = true; app.holders == 0 && app.revive == nil {
			app.revive = v.mourn(fmt.Errorf("its critical application %q is not back since the daemon restarted", name), returnTime)
		}
	}
	return nil
}

func (v *vitals) enter(under *serving, name string) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := under.ledger.add(name); err != nil {
		return fmt.Errorf("midplane: note the critical application for the next daemon: %w", err)
	}
	app := v.named(name)
	if app.revive != nil {
		app.revive()
	}
	app.holders, app.revive, app.ledgers[under.ledger] = app.holders+1, nil, true
	return nil
}

func (v *vitals) leave(under *serving, name string, released bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	app := v.byName[name]
	switch app.holders--; {
	case app.holders > 0:
	case released:
		for l := range app.ledgers {
			l.remove(name)
		}
		delete(v.byName, name)
	case under.ctx.Err() == nil: // a daemon that stops hangs up on applications that are alive
		app.revive = v.mourn(fmt.Errorf("its critical application %q has died", name), 0)
	}
}

// mourn keeps the role away from this processor, as far as it can, until stop.
// That outlasts the call of Serve, since the application stays dead.
func (v *vitals) mourn(why error, grace time.Duration) (stop func()) {
	ready, _ := v.node.AddHook(func(_ context.Context, stage control.HookStage) error { // a stopped node has no role
		if stage == control.Consenting {
			return why
		}
		return nil
	})
	ctx, cancel := context.WithCancel(context.Background())
	go v.handOver(ctx, grace)
	return func() {
		cancel()
		ready()
	}
}

// handOver goes on after a success, since a takeover may bring the role back.
func (v *vitals) handOver(ctx context.Context, grace time.Duration) {
	for pause := grace; ; {
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return
		case <-v.node.Stopped():
			return
		}
		if status, err := v.node.Status(); err == nil && status.Role == wire.Active && v.node.Switchover(ctx) != nil {
			pause = min(2*max(pause, firstHandover), lastHandover)
		} else {
			pause = firstHandover
		}
	}
}
