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
		// A daemon that stops hangs up on applications that are alive.
		vitals.leave(s.serving, name, s.ctx.Err() != nil && s.serving.ctx.Err() == nil)
	}}
	return s.hold(h, func() ([]*os.File, error) {
		vitals.enter(name)
		return nil, nil
	})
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
}

func (v *vitals) enter(name string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	app := v.byName[name]
	if app == nil {
		app = new(vital)
		v.byName[name] = app
	} else if app.holders == 0 {
		app.revive()
	}
	app.holders++
}

func (v *vitals) leave(under *serving, name string, died bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	app := v.byName[name]
	switch app.holders--; {
	case app.holders > 0:
	case died:
		app.revive = v.mourn(under, name)
	default:
		delete(v.byName, name)
	}
}

// mourn keeps the role away from this processor, as far as it can, until stop.
func (v *vitals) mourn(under *serving, name string) (stop func()) {
	ready, _ := v.node.AddHook(func(_ context.Context, stage control.HookStage) error { // a stopped node has no role
		if stage == control.Consenting {
			return fmt.Errorf("its critical application %q has died", name)
		}
		return nil
	})
	ctx, cancel := context.WithCancel(under.ctx)
	under.running.Go(func() { v.handOver(ctx) })
	return func() {
		cancel()
		ready()
	}
}

// handOver goes on after a success, since a takeover may bring the role back.
func (v *vitals) handOver(ctx context.Context) {
	for pause := firstHandover; ctx.Err() == nil; {
		if status, err := v.node.Status(); err == nil && status.Role == wire.Active && v.node.Switchover(ctx) != nil {
			pause = min(2*pause, lastHandover)
		} else {
			pause = firstHandover
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
		}
	}
}
