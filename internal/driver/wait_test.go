package driver

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/backend"
	"github.com/midplane-net/midplane/internal/clock"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/ethernet"
	"github.com/midplane-net/midplane/internal/memnet"
	"github.com/midplane-net/midplane/ring"
	"github.com/midplane-net/midplane/wire"
)

// A fatalNIC stands for a frame that ends the node, as a rival's hello does.
type fatalNIC struct {
	ethernet.NIC
	host control.Host
	err  error
}

func (n *fatalNIC) Receive([]ring.Packet) int {
	if n.err != nil {
		n.host.Fail(n.err)
	}
	return 0
}

func TestANodeThatFailsInASpinnersTurnRefusesSends(t *testing.T) {
	settings := control.Settings{Addr: 1<<24 | 1<<8 | 1, Keys: []wire.Key{{1}}}.WithDefaults()
	random := rand.New(rand.NewPCG(1, 1))
	d := &Driver{attachment: &Attachment{Sleeper: memnet.NewSleeper()}, senders: map[*sender]struct{}{}}
	d.life, d.end = context.WithCancelCause(t.Context())
	nic := &fatalNIC{host: (*host)(d)}
	nic.NIC = memnet.New(clock.Now, random).Plug(memnet.NICConfig{MTU: 1500, SendFrames: settings.SendFrames()})
	var err error
	if d.engine, err = engine.New(settings, []engine.Plane{ethernet.New(nic, wire.Ethernet{})}, nic.host, random, clock.Now()); err != nil {
		t.Fatal(err)
	}
	spec := control.NewSenderSpec(inspect.Datagram, "alarms")
	spec.Target = settings.Addr.Mate()
	var s plainWriter
	if _, err := d.OpenSender(t.Context(), spec, &s); err != nil {
		t.Fatal(err)
	}

	nic.err = control.ErrAddressInUse
	d.pace.deadline.Store(int64(clock.Now() + time.Hour))
	if err := d.poll(); !errors.Is(err, nic.err) {
		t.Errorf("the turn returned %v", err)
	}
	if s.State.Load()&control.StateShut == 0 {
		t.Error("the sender still takes messages")
	}
}

type plainWriter struct {
	backend.Writer
	ring.Outbox
}

func (w *plainWriter) Begin(outbox ring.Outbox, _ bool) { w.Outbox = outbox }
