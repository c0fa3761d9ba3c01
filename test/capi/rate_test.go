package capi

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// BenchmarkAgainstGo multicasts between two daemons from C and from Go, in turns.
func BenchmarkAgainstGo(b *testing.B) {
	w := newWorkshop(b)
	c := rig.NewLab(b, "1.1.1,1.2.1")
	rate := w.compile(b, "testdata/rate.c", "cc")
	for _, load := range []struct{ size, count int }{{64, 2_000_000}, {1024, 200_000}} {
		b.Run(fmt.Sprint(load.size, "B"), func(b *testing.B) {
			var inC, inGo, messages float64
			for b.Loop() {
				output := rig.Run(b, rate, c.Socket("1.1.1"), c.Socket("1.2.1"), fmt.Sprint(load.count), fmt.Sprint(load.size))
				seconds, err := strconv.ParseFloat(output, 64)
				rig.Must(b, err)
				inC += seconds
				inGo += multicastInGo(b, c, load.count, load.size).Seconds()
				messages += float64(load.count)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(messages/inC, "C-msg/s")
			b.ReportMetric(messages/inGo, "Go-msg/s")
			b.ReportMetric(inGo/inC, "C/Go")
		})
	}
}

// multicastInGo does what testdata/rate.c does.
func multicastInGo(b *testing.B, c *rig.Lab, count, size int) time.Duration {
	from, err := midplane.Dial(c.Socket("1.1.1"))
	rig.Must(b, err)
	defer func() { rig.Must(b, from.Close()) }()
	to, err := midplane.Dial(c.Socket("1.2.1"))
	rig.Must(b, err)
	defer func() { rig.Must(b, to.Close()) }()
	receiver, err := to.Subscribe("rate")
	rig.Must(b, err)
	group, err := from.NewGroup("rate", []midplane.Addr{to.Addr()})
	rig.Must(b, err)

	consumer, ctx := errgroup.WithContext(b.Context())
	consumer.Go(func() error {
		left := count
		for m, err := range receiver.Messages(ctx) {
			if left--; left == 0 || err != nil {
				return errors.Join(err, receiver.Ack(m))
			}
		}
		return nil
	})
	message, start := make([]byte, size), time.Now()
	for range count {
		if err := group.Send(ctx, message); err != nil { // Must's Helper would cost more than the send
			b.Fatal(err)
		}
	}
	rig.Must(b, group.Flush(ctx))
	elapsed := time.Since(start)
	rig.Must(b, consumer.Wait())
	return elapsed
}
