package ctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/config"
	"github.com/midplane-net/midplane/ctl/internal/doctor"
	"github.com/midplane-net/midplane/ctl/internal/view"
)

func statusCommand() *cobra.Command {
	return reportCommand("status", "Show this processor's role, planes and counters", (*midplane.Node).Status, view.Status)
}

func peersCommand() *cobra.Command {
	return reportCommand("peers", "List the other processors of the chassis", list((*midplane.Node).Peers), view.Peers)
}

func clientsCommand() *cobra.Command {
	return reportCommand("clients", "List the processes that use this card's daemon", list((*midplane.Node).Clients), view.Clients)
}

func streamsCommand() *cobra.Command {
	return reportCommand("streams", `Show how far each stream has come, and what holds it up

There is a row for each receiver. SENT, RECEIVED and CONSUMED are the ids of the
last messages to get that far. PID is the receiving process, on the card that TO
names. OLDEST is the age of the oldest message not yet consumed.`, list((*midplane.Node).Streams), view.Streams)
}

func reportCommand[T any](use, help string, ask func(*midplane.Node) (T, error), table func(T) string) *cobra.Command {
	var asJSON bool
	return jsonFlag(clientCommand(use, help, 0, 0, func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
		report, err := ask(node)
		if err != nil {
			return err
		}
		return show(cmd, asJSON, report, table)
	}), &asJSON)
}

// list makes an empty answer [] in JSON, and never null.
func list[T any](ask func(*midplane.Node) ([]T, error)) func(*midplane.Node) ([]T, error) {
	return func(node *midplane.Node) ([]T, error) {
		items, err := ask(node)
		return append([]T{}, items...), err
	}
}

func eventsCommand() *cobra.Command {
	var asJSON, follow bool
	cmd := clientCommand("events", `Show what has happened lately, and why

With --json each event is one line.`, 0, 0, func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
		if !asJSON {
			if err := output(cmd, view.EventHeading); err != nil {
				return err
			}
		}
		encoder := json.NewEncoder(cmd.OutOrStdout())
		for event, err := range node.Events(cmd.Context(), follow) {
			switch {
			case err != nil:
			case asJSON:
				err = encoder.Encode(event)
			default:
				err = output(cmd, view.Event(event))
			}
			if err != nil {
				return untilStopped(cmd.Context(), err)
			}
		}
		return nil
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "then wait for more")
	return jsonFlag(cmd, &asJSON)
}

func topCommand() *cobra.Command {
	var interval time.Duration
	var count uint
	cmd := clientCommand("top", `Show rates, streams, events and peers, live

Blocked streams come first. Ctrl-C ends it.`, 0, 0, func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
		ctx := cmd.Context()
		before, err := sample(ctx, node)
		wait := min(interval, 200*time.Millisecond) // the first view comes at once
		for shown := uint(0); err == nil && (count == 0 || shown < count) && pause(ctx, wait); shown++ {
			var text string
			switch now, err := sample(ctx, node); {
			case err == nil:
				text, before = view.Top(before, now)+"\n", now
			case errors.Is(err, midplane.ErrDaemonRestarted):
				text = "waiting for the daemon to come back\n"
			default:
				return untilStopped(ctx, err)
			}
			if columns, rows, ok := view.TerminalSize(cmd.OutOrStdout()); ok {
				text = view.Screen(text, columns, rows)
			}
			wait, err = interval, output(cmd, text)
		}
		return untilStopped(ctx, err)
	})
	cmd.PreRunE = func(*cobra.Command, []string) error { return checkPositive(cmd, "interval") }
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "the time between views")
	cmd.Flags().UintVar(&count, "count", 0, "exit after `N` views")
	return cmd
}

func sample(ctx context.Context, node *midplane.Node) (s view.Sample, err error) {
	s.Time = time.Now()
	if s.Status, err = node.Status(); err != nil {
		return s, err
	}
	for event, err := range node.Events(ctx, false) {
		if err != nil {
			return s, err
		}
		s.Events = append(s.Events, event)
	}
	if s.Peers, err = node.Peers(); err != nil {
		return s, err
	}
	s.Streams, err = node.Streams()
	return s, err
}

func doctorCommand() *cobra.Command {
	var source config.Source
	var asJSON bool
	cmd := command("doctor", `Find what keeps this card from working

It examines the running daemon. Where there is none, give it the daemon's flags
or file: it checks the host, and listens to the chassis for a wrong key or a
duplicate address. It changes nothing, and exits 1 if it finds a problem.`, 0, 0,
		func(cmd *cobra.Command, _ []string) error {
			settings, err := loadSettings(&source)
			if err != nil {
				return err
			}
			findings := doctor.Examine(cmd.Context(), settings, &source)
			err = show(cmd, asJSON, findings, findingsTable)
			if problems := slices.DeleteFunc(findings, func(f doctor.Finding) bool { return f.Verdict != doctor.Problem }); len(problems) > 0 {
				return errors.Join(err, fmt.Errorf("problems found: %d", len(problems)))
			}
			return err
		})
	source.AddFlags(cmd.Flags(), "iface", "addr", "key", "insecure", "socket", "ethertype", "link-tolerance", "hang-timeout")
	return jsonFlag(cmd, &asJSON)
}

func findingsTable(findings []doctor.Finding) string {
	var t view.Table
	for _, f := range findings {
		t.Row(f.Verdict, f.Check, f.Detail)
		if f.Cure != "" {
			t.Row(" ", " ", "cure: "+f.Cure)
		}
	}
	return t.String()
}
