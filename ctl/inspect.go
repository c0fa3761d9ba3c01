package ctl

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
	"github.com/midplane-net/midplane/ctl/internal/view"
)

func statusCommand() *cobra.Command {
	return reportCommand("status", `Show this processor's role, version, keys, planes and counters

With --all each card has one row, and --json has the rest.`, midplane.Card.Status, view.Status, view.Summary)
}

func peersCommand() *cobra.Command {
	return reportCommand("peers", `List the other processors of the chassis

KEYS are the fingerprints of the keys that each accepts. It sends with the first.`, list(midplane.Card.Peers), nil, view.Peers)
}

func clientsCommand() *cobra.Command {
	return reportCommand("clients", "List the processes that use this card's daemon", list(midplane.Card.Clients), nil, view.Clients)
}

func streamsCommand() *cobra.Command {
	return reportCommand("streams", `Show how far each stream has come, and what holds it up

There is a row for each receiver. SENT, RECEIVED and CONSUMED are the ids of the
last messages to get that far. PID is the receiving process, on the card that TO
names. OLDEST is the age of the oldest message not yet consumed.`, list(midplane.Card.Streams), nil, view.Streams)
}

// reportCommand shows what cards answer as rows, or that of one card in full if it can.
func reportCommand[T any](name, help string, ask survey.Question[T], inFull func(T) string, rows func(T) *view.Table) *cobra.Command {
	var cards scope
	var asJSON bool
	if inFull == nil {
		inFull = func(report T) string { return rows(report).String() }
	}
	return cards.addFlags(jsonFlag(clientCommand(name, help, 0, 0, func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
		results, err := look(cmd.Context(), &cards, node, ask)
		switch {
		case err != nil:
			return err
		case !cards.all:
			return show(cmd, asJSON, results[0].Answer, inFull)
		}
		var table view.Table
		var objects []map[string]any
		for _, r := range results {
			if r.Err != nil {
				objects = append(objects, map[string]any{"card": r.Card, "error": r.Err.Error()})
				continue
			}
			objects = append(objects, map[string]any{"card": r.Card, name: r.Answer})
			table.AddCard(r.Card, rows(r.Answer))
		}
		return errors.Join(show(cmd, asJSON, objects, func([]map[string]any) string { return table.String() }), results.Err())
	}), &asJSON))
}

// list makes an empty answer [] in JSON, and never null.
func list[T any](ask survey.Question[[]T]) survey.Question[[]T] {
	return func(card midplane.Card, ctx context.Context) ([]T, error) {
		items, err := ask(card, ctx)
		return append([]T{}, items...), err
	}
}

func topCommand() *cobra.Command {
	var interval time.Duration
	var count uint
	cmd := clientCommand("top", `Show rates, tables, streams, events and peers, live

The tables are those that this card has a copy of. Blocked streams come first.
Ctrl-C ends it.`, 0, 0, func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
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
	if s.Events, err = survey.Recent(node.Card(node.Addr()), ctx); err != nil {
		return s, err
	}
	if s.Peers, err = node.Peers(); err != nil {
		return s, err
	}
	if s.Streams, err = node.Streams(); err != nil {
		return s, err
	}
	const patience = 300 * time.Millisecond // for a stopped reader
	tables, err := survey.Tables(ctx, node)
	s.Tables = survey.Inspect(ctx, node, slices.DeleteFunc(tables, func(t survey.Table) bool { return !t.Here }), patience)
	return s, err
}
