// Package daemon runs a card's node, and shares it with the card's processes.
package daemon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os"
	"os/signal"
	"slices"
	"syscall"

	systemd "github.com/coreos/go-systemd/v22/daemon"
	"golang.org/x/sync/errgroup"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/config"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/xdp"
)

type daemon struct {
	settings *config.Settings
	source   *config.Source
	node     *midplane.Node
	log      *slog.Logger
}

// Run serves until ctx ends, and then hands over the active role if it can. On
// SIGHUP it takes new keys from the source that the settings came from.
func Run(ctx context.Context, settings *config.Settings, source *config.Source, logTo io.Writer) (err error) {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)
	signal.Ignore(syscall.SIGPIPE) // a card must outlive the reader of its log

	// What can fail locally comes first, before the chassis hears of this card.
	// Clients that connect meanwhile wait.
	socket, err := listen(settings)
	if err != nil {
		return err
	}
	defer func() { _ = socket.Close() }() // Serve has, if it was reached
	var scrapes net.Listener
	if settings.Metrics != "" {
		if scrapes, err = net.Listen("tcp", settings.Metrics); err != nil {
			return fmt.Errorf("serve metrics: %w; choose another --metrics", err)
		}
		defer func() { _ = scrapes.Close() }()
	}

	d := &daemon{settings: settings, source: source, log: newLogger(settings, logTo)}
	iface, _ := xdp.Inspect(settings.Node.Interfaces[0]) // Open reports one that is missing
	settings.Node.SharedFrames = settings.SharedFramesAt(iface.MTU)
	if d.node, err = midplane.Open(settings.Node); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, d.closeNode()) }()
	return d.serve(ctx, socket, scrapes, hangups)
}

// closeNode logs the clients' messages that are given up. That is no failure of
// the daemon, which was told to stop.
func (d *daemon) closeNode() error {
	err := d.node.Close()
	if errors.Is(err, midplane.ErrLost) {
		d.log.Error("stopped with messages unconsumed", "error", err)
		return nil
	}
	return err
}

func (d *daemon) serve(stop context.Context, socket *net.UnixListener, scrapes net.Listener, hangups <-chan os.Signal) error {
	status, err := d.node.Status()
	if err != nil {
		return err
	}
	pings, err := d.node.Listen(PingService)
	if err != nil {
		return err
	}
	d.log.Info("ready", "addr", status.Addr, "role", status.Role, "transport", status.Transport, "socket", d.settings.Socket)
	if d.settings.Node.Insecure {
		d.log.Warn("running with no key: anyone on the network can read and forge")
	}

	// The tasks outlast the signal, since clients take part in the handover.
	running, finish := context.WithCancel(context.WithoutCancel(stop))
	tasks, ctx := errgroup.WithContext(running)
	tasks.Go(func() error { return d.node.Serve(ctx, socket) })
	tasks.Go(func() error { return answerPings(ctx, pings) })
	tasks.Go(func() error { return d.logEvents(ctx) })
	tasks.Go(func() error { return d.feedWatchdog(ctx) })
	if scrapes != nil {
		d.log.Info("serving metrics", "url", "http://"+scrapes.Addr().String()+metricsPath)
		tasks.Go(func() error { return d.serveMetrics(ctx, scrapes) })
	}
	go d.reloadKeys(ctx, hangups) // no task, since reading a file may take for ever
	d.notify(systemd.SdNotifyReady)

	select {
	case <-stop.Done():
		d.log.Info("stopping")
		d.notify(systemd.SdNotifyStopping)
		if d.handOver(ctx) {
			// Closing drains what was sent as active. The clients stay until then,
			// and so learn that it was consumed.
			err = d.closeNode()
		}
	case <-ctx.Done():
	}
	finish()
	if failure := tasks.Wait(); !errors.Is(failure, context.Canceled) && !errors.Is(failure, midplane.ErrClosed) {
		return errors.Join(failure, err)
	}
	return err
}

func (d *daemon) reloadKeys(ctx context.Context, hangups <-chan os.Signal) {
	for {
		select {
		case <-hangups:
		case <-ctx.Done():
			return
		}
		if count, err := d.setKeys(); err != nil {
			d.log.Error("keys not reloaded; the old ones stay in use", "error", err)
		} else {
			d.log.Info("keys reloaded", "keys", count)
		}
	}
}

func (d *daemon) setKeys() (int, error) {
	if _, err := d.source.Load(); err != nil {
		return 0, err
	}
	if d.settings.Node.Insecure {
		return 0, errors.New("the daemon runs insecure: restart it to give it a key")
	}
	keys, err := d.source.ReadKeys()
	if err != nil {
		return 0, err
	}
	return len(keys), d.node.SetKeys(keys...)
}

// handOver makes the mate active by a planned switchover, so that nothing is
// repeated. Failing that, the mate takes over when this node says goodbye.
func (d *daemon) handOver(ctx context.Context) (done bool) {
	status, _ := d.node.Status() // a node that has stopped has no role to hand over
	peers, _ := d.node.Peers()
	hasStandby := slices.ContainsFunc(peers, func(p inspect.Peer) bool {
		return p.Addr == status.Addr.Mate() && p.Up && p.Role == midplane.Standby
	})
	if status.Role != midplane.Active || !hasStandby {
		return false
	}
	if err := d.node.Switchover(ctx); err != nil {
		d.log.Warn("no planned handover; the mate will take over", "error", err)
		return false
	}
	d.log.Info("handed the active role over", "to", status.Addr.Mate())
	return true
}
