package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
)

// BenchmarkAgainstGo multicasts between two daemons from C and from Go, in turns.
func BenchmarkAgainstGo(b *testing.B) {
	w := newWorkshop(b)
	w.startLab(b, "1.1.1,1.2.1")
	rate := w.compile(b, "testdata/rate.c", "cc")
	for _, load := range []struct{ size, count int }{{64, 2_000_000}, {1024, 200_000}} {
		b.Run(fmt.Sprint(load.size, "B"), func(b *testing.B) {
			var inC, inGo, messages float64
			for b.Loop() {
				output := must(b, rate, w.socket("1.1.1"), w.socket("1.2.1"), fmt.Sprint(load.count), fmt.Sprint(load.size))
				seconds, err := strconv.ParseFloat(strings.TrimSpace(output), 64)
				check(b, err)
				inC += seconds
				inGo += w.multicastInGo(b, load.count, load.size).Seconds()
				messages += float64(load.count)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(messages/inC, "C-msg/s")
			b.ReportMetric(messages/inGo, "Go-msg/s")
			b.ReportMetric(inGo/inC, "C/Go")
		})
	}
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// multicastInGo does what testdata/rate.c does.
func (w workshop) multicastInGo(b *testing.B, count, size int) time.Duration {
	from, err := midplane.Dial(w.socket("1.1.1"))
	check(b, err)
	defer func() { check(b, from.Close()) }()
	to, err := midplane.Dial(w.socket("1.2.1"))
	check(b, err)
	defer func() { check(b, to.Close()) }()
	receiver, err := to.Subscribe("rate")
	check(b, err)
	group, err := from.NewGroup("rate", []midplane.Addr{to.Addr()})
	check(b, err)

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
		if err := group.Send(ctx, message); err != nil { // check's Helper would cost more than the send
			b.Fatal(err)
		}
	}
	check(b, group.Flush(ctx))
	elapsed := time.Since(start)
	check(b, consumer.Wait())
	return elapsed
}
