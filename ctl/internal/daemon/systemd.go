package daemon

import (
	"context"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"
)

// notify tells the service manager, if there is one.
func (d *daemon) notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		d.log.Warn("cannot notify the service manager", "state", state, "error", err)
	}
}

// feedWatchdog vouches for the engine, and not merely for the process: a status
// needs the engine's lock.
func (d *daemon) feedWatchdog(ctx context.Context) error {
	timeout, err := systemd.SdWatchdogEnabled(false)
	if timeout == 0 {
		return err
	}
	for tick := time.Tick(timeout / 3); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-tick:
		}
		if _, err := d.node.Status(); err != nil {
			return err
		}
		d.notify(systemd.SdNotifyWatchdog)
	}
}
