package driver

import (
	"errors"
	"fmt"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/engine"
	"github.com/midplane-net/midplane/internal/ethernet"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/xdp"
)

// faultBacklog is how many faults may wait to become events. A port waits for none.
const faultBacklog = 16

// XDP is the transport of AF_XDP sockets, with one interface for each plane.
type XDP struct {
	Interfaces []string
	Mode       xdp.Mode
	Framing    wire.Ethernet
}

// Attach implements [Transport].
func (t XDP) Attach(settings *control.Settings) (*Attachment, error) {
	var ports []*xdp.Port
	closePorts := func() (err error) {
		for _, port := range ports {
			err = errors.Join(err, port.Close())
		}
		return err
	}
	faults := make(chan error, faultBacklog)
	attachment := &Attachment{Faults: faults}
	for plane, name := range t.Interfaces {
		config := xdp.Config{Interface: name, EtherType: t.Framing.EtherType, VLAN: t.Framing.VLAN, Mode: t.Mode}
		config.Frames, config.ReceiveFrames = settings.SendFrames(), settings.ReceiveFrames()
		if plane > 0 {
			config.Frames, config.ReceiveFrames = engine.SpareSendFrames, engine.SpareReceiveFrames
		}
		config.OnError = func(err error) {
			select {
			case faults <- fmt.Errorf("plane %d cannot use %s: %w", plane+1, name, err):
			default:
			}
		}
		port, err := xdp.Open(config)
		if err != nil {
			return nil, errors.Join(fmt.Errorf("midplane: %w", err), closePorts())
		}
		ports, attachment.Planes = append(ports, port), append(attachment.Planes, ethernet.New(port, t.Framing))
	}
	poller, err := xdp.NewPoller(ports...)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("midplane: %w", err), closePorts())
	}
	attachment.Sleeper = poller
	attachment.Close = func() error { return errors.Join(poller.Close(), closePorts()) }
	attachment.Describe = func(status *inspect.Status) {
		status.Transport = fmt.Sprintf("AF_XDP (%v)", ports[0].Mode())
		for i, port := range ports {
			status.Planes[i].Interface = t.Interfaces[i]
			status.Planes[i].Counters, _ = port.Counters() // there are none once it has closed
		}
	}
	return attachment, nil
}
