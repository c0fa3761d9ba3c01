package ctl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
	"github.com/midplane-net/midplane/ctl/internal/tableio"
	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/table"
)

func tableCommand() *cobra.Command {
	return parent("table", `Keep a table of keys and values equal on every card

A key or value that is not a plain word is quoted as in Go. What watch and dump
print, serve can read.`, tableServeCommand(), tableWatchCommand(), tableDumpCommand(), tableStatusCommand())
}

func tableServeCommand() *cobra.Command {
	return clientCommand("serve NAME", `Hold a table, and write it from standard input

Run it on both mates. The standby keeps a copy, and reads no input until it is
active. It runs until it is signalled, even after the end of its input.

  put KEY VALUE   the value may be the plain rest of the line
  delete KEY
  begin           begins a listing of all that the table is to have
  end             deletes every entry that has not been put since begin

A key or value that is not a plain word is quoted as in Go. A bad line is reported,
and changes nothing. It goes on after one, but then exits 1. A listing with a bad
line, or with a change of role, deletes nothing.`, 1, 1, func(cmd *cobra.Command, args []string, node *midplane.Node) error {
		rejected, err := tableio.Serve(cmd.Context(), node, args[0], cmd.InOrStdin(), notifier(cmd))
		if err = untilStopped(cmd.Context(), err); rejected > 0 {
			err = errors.Join(err, fmt.Errorf("the table is not as the input says; rejected lines: %d", rejected))
		}
		return err
	})
}

func tableWatchCommand() *cobra.Command {
	var r tableio.Reading
	return readingFlags(clientCommand("watch NAME --owner 1.1", `Print a table, and then its changes

It prints put and delete lines, and "synced" whenever it has caught up. Standard
error says when what it has printed is stale. If it is slow, it holds nobody up,
and prints the last value of each key.`, 1, 1, func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
		if view.IsTerminal(r.Output) {
			r.Progress = func(string) {} // the lines themselves show it
		}
		return untilStopped(cmd.Context(), r.Watch(cmd.Context(), node))
	}), &r)
}

func tableDumpCommand() *cobra.Command {
	var r tableio.Reading
	var timeout time.Duration
	cmd := clientCommand("dump NAME --owner 1.1", `Print a table as put lines in key order

It is exactly what the writer had at one moment. If there is none, nothing is printed.`, 1, 1,
		func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
			err := r.Dump(cmd.Context(), node, timeout)
			if errors.Is(err, context.Canceled) {
				return errors.New("interrupted before the table had come")
			}
			return err
		})
	cmd.Flags().DurationVar(&timeout, "timeout", 10*time.Second, "how long to wait for a writer, or for more of the table; 0 is for ever")
	return readingFlags(cmd, &r)
}

// readingFlags has r filled in before the command runs.
func readingFlags(cmd *cobra.Command, r *tableio.Reading) *cobra.Command {
	ownerFlag(cmd, &r.Table.Owner, "")
	cmd.Flags().StringVar(&r.Prefix, "prefix", "", "only the keys that begin with this `text`")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if r.Table.Owner == 0 {
			return errors.New("say whose table it is, as in --owner 1.1")
		}
		r.Table.Name, r.Output, r.Notify, r.Progress = args[0], cmd.OutOrStdout(), notifier(cmd), func(string) {}
		if view.IsTerminal(cmd.ErrOrStderr()) {
			r.Progress = view.Progress(cmd.ErrOrStderr())
		}
		return nil
	}
	return cmd
}

func ownerFlag(cmd *cobra.Command, owner *midplane.Addr, otherwise string) {
	cmd.Flags().Func("owner", "the logical `node` that writes the table, such as 1.1"+otherwise, func(text string) (err error) {
		if *owner, err = parseAddr(text); err == nil && *owner != owner.Node() {
			return fmt.Errorf("a table belongs to a logical node, such as %v", owner.Node())
		}
		return err
	})
}

func tableStatusCommand() *cobra.Command {
	var owner midplane.Addr
	var timeout time.Duration
	var asJSON bool
	cmd := clientCommand("status NAME", `Show each reader's entries, lag, digest and refused keys

LAG is how many writes a reader's application is behind. Copies with the same
entries have the same DIGEST. It exits 1 if no writer answers.`, 1, 1, func(cmd *cobra.Command, args []string, node *midplane.Node) error {
		id := table.ID{Name: args[0], Owner: cmp.Or(owner, node.Addr().Node())}
		status, err := table.Inspect(cmd.Context(), node, id, timeout)
		if err != nil {
			return err
		}
		if status.Writer.Addr != 0 || len(status.Readers) > 0 {
			err = show(cmd, asJSON, status, view.Copies)
		}
		if status.Writer.Addr == 0 {
			tables, _ := survey.Tables(cmd.Context(), node) // they only add to the explanation
			err = errors.Join(err, survey.Silence(id, tables))
		}
		return err
	})
	cmd.PreRunE = func(*cobra.Command, []string) error { return checkPositive(cmd, "timeout") }
	ownerFlag(cmd, &owner, " (default this card's)")
	cmd.Flags().DurationVar(&timeout, "timeout", 3*time.Second, "how long to wait for each copy")
	return jsonFlag(cmd, &asJSON)
}
