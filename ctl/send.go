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
	voice    voice
}

// A voice is whom a sending command speaks for.
type voice struct{ processor bool }

func (v *voice) addFlag(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&v.processor, "as-processor", false, "speak for this processor and not for its role, and so go on when it gives up the active role")
}

// with returns the options, and the voice's own.
func (v *voice) with(options ...midplane.Option) []midplane.Option {
	if v.processor {
		return append(options, midplane.AsProcessor())
	}
	return options
}

func formatFlag(cmd *cobra.Command, format *pipe.Format) {
	cmd.Flags().TextVar(format, "format", pipe.Lines, "the `framing`: lines, length (four bytes, big-endian, before each message) or raw (none)")
}

func (s *sending) addFlags(cmd *cobra.Command) {
	formatFlag(cmd, &s.format)
	s.voice.addFlag(cmd)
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

// An opener opens a command's sender.
type opener func(context.Context, ...midplane.Option) (*midplane.Sender, error)

func (s *sending) run(cmd *cobra.Command, open opener) error {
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
	err := interruptibly(ctx, timeToNotice, func() error {
		sender, err := open(ctx, s.voice.with(midplane.WithPriority(s.priority))...)
		if err != nil {
			return err
		}
		return pipe.Send(ctx, sender, messages, notifier(cmd))
	})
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
// command runs. So too the flags that are named, which must be positive. With no
// --members, members stays empty.
func groupFlags(cmd *cobra.Command, members *[]midplane.Addr, positive ...string) {
	texts := cmd.Flags().StringSlice("members", nil, "the members' `addresses`: processors such as 1.2.1, or logical nodes such as 1.2 (default whoever subscribes)")
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		if *members, err = parseAddrs(*texts); len(*texts) == 0 && cmd.Flags().Changed("members") {
			err = errors.New("name the members, as in --members 1.2.1,1.3.1, or leave the flag out to reach whoever subscribes")
		}
		return errors.Join(err, checkName(args[0]), checkPositive(cmd, positive...))
	}
}

// serviceArgs is like groupFlags, for a command that takes an address and a service.
func serviceArgs(cmd *cobra.Command, to *midplane.Addr, positive ...string) {
	cmd.PreRunE = func(_ *cobra.Command, args []string) (err error) {
		*to, err = parseTarget(args[0])
		if datagram, _ := cmd.Flags().GetBool("datagram"); datagram && *to == midplane.Any {
			err = errors.New(`datagrams cannot go to "any": give an address, or leave --datagram out`)
		}
		return errors.Join(err, checkName(args[1]), checkPositive(cmd, positive...))
	}
}

// openGroup opens a group of the members, or with none of whoever subscribes.
func openGroup(ctx context.Context, cmd *cobra.Command, node *midplane.Node, name string, members []midplane.Addr, options ...midplane.Option) (*midplane.Group, error) {
	if len(members) > 0 {
		return node.NewGroupContext(ctx, name, members, options...)
	}
	group, err := node.Publish(ctx, name, options...)
	if err == nil {
		warnOfUnlisted(ctx, cmd, node, "only --members can reach it")
	}
	return group, err
}

func pubCommand() *cobra.Command {
	var s sending
	var members []midplane.Addr
	var stall, maxLag time.Duration
	cmd := clientCommand("pub GROUP [--members 1.2.1,1.3.1]", `Multicast standard input to a group

The members are whoever subscribes, even if that is nobody. With --members it
waits until each of those has a subscriber. It exits 0 only if every member
consumed all that it was due. When one is dropped, it goes on for the others.`, 1, 1,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			return s.run(cmd, func(ctx context.Context, options ...midplane.Option) (*midplane.Sender, error) {
				group, err := openGroup(ctx, cmd, node, args[0], members, append(options, midplane.WithStallTime(stall), midplane.WithMaxLag(maxLag))...)
				if err != nil {
					return nil, err
				}
				return group.Sender, nil
			})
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

ADDR is a logical node's active (1.1), its standby (1.1.standby), one processor
(1.1.2), or "any": one instance of the service, and another if that goes. It exits
0 once the service has consumed all of the input, through any switchover, takeover
or restart of a daemon. Datagrams only have to leave.`, 2, 2,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			return s.run(cmd, func(ctx context.Context, options ...midplane.Option) (*midplane.Sender, error) {
				if datagram {
					return node.DatagramsContext(ctx, to, args[1], options...)
				}
				return node.ConnectContext(ctx, to, args[1], append(options, midplane.WithHoldTime(hold))...)
			})
		})
	s.addFlags(cmd)
	serviceArgs(cmd, &to, "hold-time")
	cmd.Flags().BoolVar(&datagram, "datagram", false, "send datagrams, which may be lost, and must each fit in a frame")
	cmd.Flags().DurationVar(&hold, "hold-time", senderDefaults.Hold, "give messages up when nothing has accepted them for this long")
	cmd.MarkFlagsMutuallyExclusive("datagram", "hold-time")
	return cmd
}
