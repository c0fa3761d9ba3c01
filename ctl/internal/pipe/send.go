package pipe

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"math"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
)

// A Notifier tells the operator something that is not data.
type Notifier func(format string, args ...any)

// Send sends the messages, and waits until they are consumed. After a failure it
// still accounts for what came before. The sender packs a burst into shared
// frames by itself, so nothing is held back here.
func Send(ctx context.Context, sender *midplane.Sender, messages iter.Seq2[[]byte, error], notify Notifier) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	go watch(watching, sender, notify)

	number := 0
	for message, err := range messages {
		if number++; err != nil {
			return errors.Join(err, sender.Flush(ctx))
		}
		if err := sender.Send(ctx, message); errors.Is(err, midplane.ErrTooLarge) {
			return errors.Join(fmt.Errorf("message %d of the input: %w", number, err), sender.Flush(ctx))
		} else if err != nil {
			err = fmt.Errorf("%w; the input from message %d on was not sent", err, number)
			if _, named := errors.AsType[*midplane.DeliveryError](err); named {
				return err
			}
			return errors.Join(err, sender.Flush(ctx))
		}
	}
	return sender.Flush(ctx)
}

// watch says why a stream stands still, and who has been dropped from it, so
// that a wait is never a mystery.
func watch(ctx context.Context, sender *midplane.Sender, notify Notifier) {
	var before inspect.Stream
	var told string
	dropped := map[midplane.Addr]bool{}
	for tick := time.Tick(time.Second); ; {
		select {
		case <-ctx.Done():
			return
		case <-tick:
		}
		now := sender.Stream()
		if now.Blocked != "" && now.Blocked != told && now.Blocked == before.Blocked && now.Sent == before.Sent {
			told = now.Blocked
			notify("waiting: %s", told)
		}
		for _, m := range now.Members {
			// A loss with no last message is the end of the whole stream, as of its daemon.
			out := now.Kind == inspect.Group && !m.Joined && m.LostFirst != 0 && m.LostLast != math.MaxUint64
			if out && !dropped[m.Addr] {
				notify("going on without %v: %s", m.Addr, m.LostReason)
			}
			dropped[m.Addr] = out
		}
		before = now
	}
}
