package daemon

import (
	"context"
	"errors"

	"github.com/midplane-net/midplane"
)

// PingService is the service that every daemon listens on. It needs no reply:
// a sender learns that its message was consumed.
const PingService = "midplane.ping"

// answerPings returns nil when the node closes the receiver, since the daemon's
// other tasks go on while it drains.
func answerPings(ctx context.Context, pings *midplane.Receiver) error {
	for _, err := range pings.Messages(ctx) {
		if _, gap := errors.AsType[*midplane.GapError](err); err != nil && !gap && !errors.Is(err, midplane.ErrClosed) {
			return err
		}
	}
	return nil
}
