package daemon

import (
	"context"
	"errors"

	"github.com/midplane-net/midplane"
)

// PingService is the service that every daemon listens on. It needs no reply:
// a sender learns that its message was consumed.
const PingService = "midplane.ping"

func answerPings(ctx context.Context, pings *midplane.Receiver) error {
	for _, err := range pings.Messages(ctx) {
		if _, gap := errors.AsType[*midplane.GapError](err); err != nil && !gap {
			return err
		}
	}
	return nil
}
