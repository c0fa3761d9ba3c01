package ctl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/pipe"
	"github.com/midplane-net/midplane/internal/control"
)

// sending is what pub and send have in common.
type sending struct {
	format   pipe.Format
	files    []string
	priority midplane.Priority
	timeout  time.Duration
}

func formatFlag(cmd *cobra.Command, format *pipe.Format) {
	cmd.Flags().TextVar(format, "format", pipe.Lines, "the `framing`: lines, length (four bytes, big-endian, before each message) or raw (none)")
}

func (s *sending) addFlags(cmd *cobra.Command) {
	formatFlag(cmd, &s.format)
	cmd.Flags().StringArrayVar(&s.files, "file", nil, "send the file at this `path` as one message, instead of standard input; may be repeated")
	cmd.Flags().DurationVar(&s.timeout, "timeout", 0, "fail unless all is consumed within this time (default none)")
	cmd.Flags().Func("priority", "the stream's `priority`: normal, elevated, high or urgent (default normal)", func(text string) error {
		rank := slices.Index([]string{"normal", "elevated", "high", "urgent"}, text)
		if rank < 0 {
			return errors.New("choose normal, elevated, high or urgent")
		}
		s.priority = midplane.Priority(rank)
		return nil
	})
	cmd.MarkFlagsMutuallyExclusive("format", "file")
}

func (s *sending) run(cmd *cobra.Command, sender *midplane.Sender) error {
	ctx := cmd.Context()
	if s.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, s.timeout)
		defer cancel()
	}
	messages := s.format.Read(cmd.InOrStdin())
	if s.files != nil {
		messages = pipe.Files(s.files)
	}
	err := interruptibly(ctx, timeToNotice, func() error { return pipe.Send(ctx, sender, messages, notifier(cmd)) })
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("not done after %v: %w", s.timeout, err)
	}
	return err
}

func notifier(cmd *cobra.Command) pipe.Notifier {
	return func(format string, args ...any) { notef(cmd, format, args...) }
}

func checkName(name string) error {
	if name == "" || len(name) > midplane.MaxName {
		return fmt.Errorf("a name has 1 to %d bytes, not %d", midplane.MaxName, len(name))
	}
	return nil
}

// groupFlags declares --members, and checks it and the group's name before the
// command runs. So too the flags that are named, which must be positive.
func groupFlags(cmd *cobra.Command, members *[]midplane.Addr, positive ...string) {
	texts := cmd.Flags().StringSlice("members", nil, "the members' `addresses`: processors such as 1.2.1, or logical nodes such as 1.2")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if *members, err = parseAddrs(*texts); len(*texts) == 0 {
			err = errors.New("name the members, as in --members 1.2.1,1.3.1")
		}
		return errors.Join(err, checkName(args[0]), checkPositive(cmd, positive...))
	}
}

// serviceArgs is like groupFlags, for a command that takes an address and a service.
func serviceArgs(cmd *cobra.Command, to *midplane.Addr, positive ...string) {
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		*to, err = parseAddr(args[0])
		return errors.Join(err, checkName(args[1]), checkPositive(cmd, positive...))
	}
}

func pubCommand() *cobra.Command {
	var s sending
	var members []midplane.Addr
	var stall, maxLag time.Duration
	cmd := clientCommand("pub GROUP --members 1.2.1,1.3.1", `Multicast standard input to a group

It waits until every member has a subscriber, and exits 0 only if every member
consumed all of the input. When one is dropped, it goes on for the others.`, 1, 1,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			group, err := node.NewGroup(args[0], members, midplane.WithPriority(s.priority), midplane.WithStallTime(stall), midplane.WithMaxLag(maxLag))
			if err != nil {
				return err
			}
			return s.run(cmd, group.Sender)
		})
	s.addFlags(cmd)
	groupFlags(cmd, &members, "stall-time")
	cmd.Flags().DurationVar(&stall, "stall-time", senderDefaults.Stall, "drop a member that consumes nothing for this long")
	cmd.Flags().DurationVar(&maxLag, "max-lag", senderDefaults.MaxLag, "drop a member that falls this far behind another (default never)")
	return cmd
}

var senderDefaults = control.NewSenderSpec("", "")

func sendCommand() *cobra.Command {
	var s sending
	var to midplane.Addr
	var datagram bool
	var hold time.Duration
	cmd := clientCommand("send ADDR SERVICE", `Send standard input to a service

ADDR is a logical node's active (1.1), its standby (1.1.standby), or one
processor (1.1.2). It exits 0 once the service has consumed all of the input,
through any switchover or takeover. Datagrams only have to leave.`, 2, 2,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			open, options := node.Datagrams, []midplane.Option{midplane.WithPriority(s.priority)}
			if !datagram {
				open, options = node.Connect, append(options, midplane.WithHoldTime(hold))
			}
			sender, err := open(to, args[1], options...)
			if err != nil {
				return err
			}
			return s.run(cmd, sender)
		})
	s.addFlags(cmd)
	serviceArgs(cmd, &to, "hold-time")
	cmd.Flags().BoolVar(&datagram, "datagram", false, "send datagrams, which may be lost, and must each fit in a frame")
	cmd.Flags().DurationVar(&hold, "hold-time", senderDefaults.Hold, "give messages up when nothing has accepted them for this long")
	cmd.MarkFlagsMutuallyExclusive("datagram", "hold-time")
	return cmd
}
