package driver

import (
	"time"

	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/wire"
)

// These are for a daemon, which kicks and waits on behalf of other processes.

// Addr returns the processor's address.
func (d *Driver) Addr() wire.Addr { return d.addr }

// LinkTolerance returns that setting.
func (d *Driver) LinkTolerance() time.Duration { return d.engine.Fast.LinkTolerance }

// Poisons reports whether consumed messages are to be overwritten.
func (d *Driver) Poisons() bool { return d.attachment.Poison }

// DoKicks is Do for kicks. Lone says that one is for a message outside a burst.
func (d *Driver) DoKicks(lone bool, kicks func(*engine.Engine)) error {
	d.mu.Lock()
	return d.finishKicks(clock.Now(), lone, kicks)
}

// Linger turns the engine for as long as an answer may take, unless it is busy
// with a flood. It returns true as soon as ready does.
func (d *Driver) Linger(ready func() bool) bool {
	start := clock.Now()
	d.mu.Lock()
	d.pace.callerAt = start
	bulk := d.pace.bulk(start)
	d.mu.Unlock()
	if !bulk && d.pace.Spin(start, d.pace.ReplySpin, d.pollIfDue, ready) {
		return true
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leaveToBackground(clock.Now())
	return false
}
