package ctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/daemon"
)

func pingCommand() *cobra.Command {
	var to midplane.Addr
	var count int
	var interval, timeout time.Duration
	cmd := clientCommand("ping ADDR", `Time a message to another card's daemon

Each ping is a reliable message, timed until the daemon has consumed it. The
first includes setting up the link. It exits 0 only if all were answered.`, 1, 1,
		func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			conn, err := node.ConnectContext(ctx, to, daemon.PingService)
			if err != nil {
				return err
			}
			return ping(cmd, conn, count, interval, timeout)
		})
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if count < 1 || timeout == 0 {
			return errors.New("--count and --timeout must be above zero")
		}
		to, err = parseAddr(args[0])
		return err
	}
	cmd.Flags().IntVar(&count, "count", 4, "how many pings to send")
	cmd.Flags().DurationVar(&interval, "interval", 250*time.Millisecond, "the pause between them")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Second, "how long to wait for each")
	return cmd
}

func ping(cmd *cobra.Command, conn *midplane.Sender, count int, interval, timeout time.Duration) error {
	var times []time.Duration
	for number := 1; number <= count; number++ {
		if number > 1 && !pause(cmd.Context(), interval) {
			return errors.New("interrupted")
		}
		took, err := roundTrip(cmd.Context(), conn, timeout)
		if errors.Is(err, context.DeadlineExceeded) {
			notef(cmd, "ping %d: no answer in %v: %s", number, timeout, conn.Stream().Blocked)
			continue
		} else if err != nil {
			return err
		}
		times = append(times, took)
		stream := conn.Stream()
		from := stream.To
		for _, m := range stream.Members {
			from = m.Addr
		}
		if err := output(cmd, fmt.Sprintf("%v: ping %d in %v\n", from, number, took)); err != nil {
			return err
		}
	}
	if len(times) < count {
		return fmt.Errorf("%d of %d pings went unanswered", count-len(times), count)
	}
	slices.Sort(times)
	return output(cmd, fmt.Sprintf("%d answered: fastest %v, median %v, slowest %v\n", count, times[0], times[count/2], times[count-1]))
}

func roundTrip(ctx context.Context, conn *midplane.Sender, timeout time.Duration) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	start := time.Now()
	if err := conn.Send(ctx, nil); err != nil {
		return 0, err
	}
	err := conn.Flush(ctx)
	return time.Since(start).Round(time.Microsecond), err
}

// pause reports whether ctx has lasted through it.
func pause(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}
