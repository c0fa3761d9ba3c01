package ctl

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/pipe"
	"github.com/midplane-net/midplane/inspect"
)

func subCommand() *cobra.Command {
	return receiveCommand("sub GROUP", `Print a group's messages

A message is consumed only once it is written out. Gaps are reported on standard
error. It goes on after one, but then exits 1, unless it has only joined a stream
midway.`, (*midplane.Node).Subscribe)
}

func recvCommand() *cobra.Command {
	return receiveCommand("recv SERVICE", `Print a service's messages

A message is consumed only once it is written out. Gaps and possible repeats are
reported on standard error. It goes on after a gap, but then exits 1. It may start
on a standby, and keeps running across changes of role.`, (*midplane.Node).Listen)
}

func receiveCommand(use, help string, open func(*midplane.Node, string) (*midplane.Receiver, error)) *cobra.Command {
	var format pipe.Format
	var dir string
	var count uint32
	help += `

In the lines format, a message of several lines is printed as one quoted line,
and it then exits 1 too. --format length and --dir keep every byte.`
	cmd := clientCommand(use, help, 1, 1, func(cmd *cobra.Command, args []string, node *midplane.Node) error {
		flaws := watchFlaws(cmd, node)
		sink := format.To(cmd.OutOrStdout(), flaws.quoted)
		if dir != "" {
			var err error
			if sink, err = pipe.ToDirectory(dir, cmd.OutOrStdout()); err != nil {
				return err
			}
		}
		receiver, err := open(node, args[0])
		if err != nil {
			return err
		}
		if !cmd.Flags().Changed("count") {
			err = untilStopped(cmd.Context(), pipe.Receive(cmd.Context(), receiver, sink, -1, flaws.notify, flaws.missed))
		} else if err = pipe.Receive(cmd.Context(), receiver, sink, int(count), flaws.notify, flaws.missed); errors.Is(err, context.Canceled) {
			err = fmt.Errorf("interrupted before message %d", count)
		}
		return errors.Join(err, flaws.err("the output"))
	})
	cmd.PreRunE = func(_ *cobra.Command, args []string) error { return checkName(args[0]) }
	formatFlag(cmd, &format)
	cmd.Flags().Uint32Var(&count, "count", 0, "exit after `N` messages, and consume no more")
	cmd.Flags().StringVar(&dir, "dir", "", "write each message to a file in this `directory`, and print its path once it is on disk")
	cmd.MarkFlagsMutuallyExclusive("format", "dir")
	return cmd
}

// flaws tells of what a receiving command misses or alters, and counts it for the
// exit status.
type flaws struct {
	notify pipe.Notifier
	gaps   int // that are more than joining late
	quotes int // messages that the output does not have as they were sent
	// After a restart of the daemon, joining late is no longer how it began.
	restarted atomic.Bool
}

// watchFlaws also tells when the daemon goes and comes, until the node is closed.
func watchFlaws(cmd *cobra.Command, node *midplane.Node) *flaws {
	f := &flaws{notify: notifier(cmd)}
	go func() {
		for event, err := range node.Events(cmd.Context(), true) {
			if err == nil && (event.Kind == inspect.DaemonLost || event.Kind == inspect.DaemonBack) {
				f.restarted.Store(true)
				f.notify("%s: %s", event.Kind, event.Reason)
			}
		}
	}()
	return f
}

func (f *flaws) missed(gap *midplane.GapError) {
	f.notify("gap: %s", strings.TrimPrefix(gap.Error(), "midplane: "))
	if !gap.JoinedLate() || f.restarted.Load() {
		f.gaps++
	}
}

func (f *flaws) quoted(m *midplane.Message) {
	if f.quotes++; f.quotes == 1 {
		f.notify("message %d from %v has several lines: it and any others are printed quoted; use --format length or --dir to keep every byte", m.ID, m.From)
	}
}

func (f *flaws) err(what string) (err error) {
	if f.gaps > 0 {
		err = fmt.Errorf("%s is incomplete; gaps: %d", what, f.gaps)
	}
	if f.quotes > 0 {
		err = errors.Join(err, fmt.Errorf("%s is not as it was sent; quoted messages: %d", what, f.quotes))
	}
	return err
}
