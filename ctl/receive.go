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
midway.`, receiving{group: true})
}

func recvCommand() *cobra.Command {
	return receiveCommand("recv SERVICE", `Print a service's messages

A message is consumed only once it is written out. Gaps and possible repeats are
reported on standard error. It goes on after a gap, but then exits 1. It may start
on a standby, and keeps running across changes of role.`, receiving{})
}

// receiving is what sub, recv and answer have in common.
type receiving struct {
	group, instance bool
	ends, untilEnd  bool
}

func (r *receiving) addFlags(cmd *cobra.Command) {
	if !r.group {
		cmd.Flags().BoolVar(&r.instance, "instance", false, "share the service with this card's other listeners that say so")
	}
	cmd.Flags().BoolVar(&r.ends, "ends", false, "report the end of each stream on standard error")
	cmd.Flags().BoolVar(&r.untilEnd, "until-end", false, "exit at the first end of a stream: 0 if its sender closed it, and 1 if that died")
}

func (r *receiving) open(ctx context.Context, node *midplane.Node, name string) (*midplane.Receiver, error) {
	open, options := node.ListenContext, []midplane.ReceiverOption{}
	if r.group {
		open = node.SubscribeContext
	}
	if r.instance {
		options = append(options, midplane.AsInstance())
	}
	if r.ends || r.untilEnd {
		options = append(options, midplane.WithEnds())
	}
	return open(ctx, name, options...)
}

func receiveCommand(use, help string, r receiving) *cobra.Command {
	var format pipe.Format
	var dir string
	var count uint32
	help += `

In the lines format, a message of several lines is printed as one quoted line,
and it then exits 1 too. --format length and --dir keep every byte.`
	cmd := clientCommand(use, help, 1, 1, func(cmd *cobra.Command, args []string, node *midplane.Node) error {
		ctx, flaws := cmd.Context(), watchFlaws(cmd, node, r.untilEnd)
		sink := format.To(cmd.OutOrStdout(), flaws.quoted)
		if dir != "" {
			var err error
			if sink, err = pipe.ToDirectory(dir, cmd.OutOrStdout()); err != nil {
				return err
			}
		}
		wanted := -1
		if cmd.Flags().Changed("count") {
			wanted = int(count)
		}
		receiver, err := r.open(ctx, node, args[0])
		if err == nil {
			err = pipe.Receive(ctx, receiver, sink, wanted, flaws.notify, flaws.notice)
		}
		if wanted >= 0 && errors.Is(err, context.Canceled) {
			err = fmt.Errorf("interrupted before message %d", count)
		}
		return flaws.verdict(ctx, err, "the output")
	})
	cmd.PreRunE = func(_ *cobra.Command, args []string) error { return checkName(args[0]) }
	formatFlag(cmd, &format)
	r.addFlags(cmd)
	cmd.Flags().Uint32Var(&count, "count", 0, "exit after `N` messages, and consume no more")
	cmd.Flags().StringVar(&dir, "dir", "", "write each message to a file in this `directory`, and print its path once it is on disk")
	cmd.MarkFlagsMutuallyExclusive("format", "dir")
	return cmd
}

// flaws tells of what a receiving command misses or alters, and counts it for the
// exit status.
type flaws struct {
	notify   pipe.Notifier
	untilEnd bool
	gaps     int // that are more than joining late
	quotes   int // messages that the output does not have as they were sent
	// After a restart of the daemon, joining late is no longer how it began.
	restarted atomic.Bool
}

// watchFlaws also tells when the daemon goes and comes, until the node is closed.
func watchFlaws(cmd *cobra.Command, node *midplane.Node, untilEnd bool) *flaws {
	f := &flaws{notify: notifier(cmd), untilEnd: untilEnd}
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

// notice tells of a gap or an end, and reports whether to go on.
func (f *flaws) notice(notice error) bool {
	text := strings.TrimPrefix(notice.Error(), "midplane: ")
	if gap, ok := errors.AsType[*midplane.GapError](notice); ok {
		if f.notify("gap: %s", text); !gap.JoinedLate() || f.restarted.Load() {
			f.gaps++
		}
	} else if f.untilEnd {
		return false
	} else {
		f.notify("end: %s", text)
	}
	return true
}

func (f *flaws) quoted(m *midplane.Message) {
	if f.quotes++; f.quotes == 1 {
		f.notify("message %d from %v has several lines: it and any others are printed quoted; use --format length or --dir to keep every byte", m.ID, m.From)
	}
}

// verdict returns the error of a command whose receiving has ended with err.
func (f *flaws) verdict(ctx context.Context, err error, what string) error {
	if end, ok := errors.AsType[*midplane.EndError](err); ok && !end.Died && !end.Moved {
		err = nil
	} else if f.untilEnd && errors.Is(err, context.Canceled) {
		err = errors.New("interrupted before the end of a stream")
	}
	if err = untilStopped(ctx, err); f.gaps > 0 {
		err = errors.Join(err, fmt.Errorf("%s is incomplete; gaps: %d", what, f.gaps))
	}
	if f.quotes > 0 {
		err = errors.Join(err, fmt.Errorf("%s is not as it was sent; quoted messages: %d", what, f.quotes))
	}
	return err
}
