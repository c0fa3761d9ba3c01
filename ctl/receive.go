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
	cmd := clientCommand(use, help, 1, 1, func(cmd *cobra.Command, args []string, dial dialer) error {
		if err := checkName(args[0]); err != nil {
			return err
		}
		quoted := quotations{notify: notifier(cmd)}
		sink := format.To(cmd.OutOrStdout(), quoted.note)
		if dir != "" {
			var err error
			if sink, err = pipe.ToDirectory(dir, cmd.OutOrStdout()); err != nil {
				return err
			}
		}
		node, err := dial()
		if err != nil {
			return err
		}
		receiver, err := open(node, args[0])
		if err != nil {
			return err
		}
		lost := watchLosses(cmd, node)
		if !cmd.Flags().Changed("count") {
			err = untilStopped(cmd.Context(), pipe.Receive(cmd.Context(), receiver, sink, -1, notifier(cmd), lost.note))
		} else if err = pipe.Receive(cmd.Context(), receiver, sink, int(count), notifier(cmd), lost.note); errors.Is(err, context.Canceled) {
			err = fmt.Errorf("interrupted before message %d", count)
		}
		return errors.Join(err, lost.err("the output"), quoted.err())
	})
	formatFlag(cmd, &format)
	cmd.Flags().Uint32Var(&count, "count", 0, "exit after `N` messages, and consume no more")
	cmd.Flags().StringVar(&dir, "dir", "", "write each message to a file in this `directory`, and print its path once it is on disk")
	cmd.MarkFlagsMutuallyExclusive("format", "dir")
	return cmd
}

// losses reports gaps, and counts those that are more than joining late.
type losses struct {
	notify pipe.Notifier
	gaps   int
	// After a restart of the daemon, joining late is no longer how it began.
	restarted atomic.Bool
}

// watchLosses also tells when the daemon goes and comes, until the node is closed.
func watchLosses(cmd *cobra.Command, node *midplane.Node) *losses {
	l := &losses{notify: notifier(cmd)}
	go func() {
		for event, err := range node.Events(cmd.Context(), true) {
			if err == nil && (event.Kind == inspect.DaemonLost || event.Kind == inspect.DaemonBack) {
				l.restarted.Store(true)
				l.notify("%s: %s", event.Kind, event.Reason)
			}
		}
	}()
	return l
}

func (l *losses) note(gap *midplane.GapError) {
	l.notify("gap: %s", strings.TrimPrefix(gap.Error(), "midplane: "))
	if !gap.JoinedLate() || l.restarted.Load() {
		l.gaps++
	}
}

func (l *losses) err(what string) error {
	if l.gaps == 0 {
		return nil
	}
	return fmt.Errorf("%s is incomplete; gaps: %d", what, l.gaps)
}

// quotations counts the messages that the output does not have as they were sent.
type quotations struct {
	notify pipe.Notifier
	count  int
}

func (q *quotations) note(m *midplane.Message) {
	if q.count++; q.count == 1 {
		q.notify("message %d from %v has several lines: it and any others are printed quoted; use --format length or --dir to keep every byte", m.ID, m.From)
	}
}

func (q *quotations) err() error {
	if q.count == 0 {
		return nil
	}
	return fmt.Errorf("the output is not as it was sent; quoted messages: %d", q.count)
}
