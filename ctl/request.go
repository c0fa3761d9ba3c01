package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os/exec"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/request"
)

const defaultReplyTimeout = 10 * time.Second

// readRequest returns the argument if there is one, and otherwise standard input.
func readRequest(cmd *cobra.Command, args []string) ([]byte, error) {
	if len(args) > 0 {
		return []byte(args[0]), nil
	}
	data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), midplane.MaxMessage+1))
	if len(data) > midplane.MaxMessage {
		return nil, fmt.Errorf("the request is longer than the largest message, %d bytes", midplane.MaxMessage)
	}
	return data, err
}

func askCommand() *cobra.Command {
	var members []midplane.Addr
	var wait, timeout time.Duration
	var asJSON bool
	var voice voice
	cmd := clientCommand("ask GROUP [REQUEST] [--members 1.2.1,1.3.1]", `Send one request to a group, and print each member's outcome

The request is the argument, or else all of standard input. With no --members,
the members are whoever subscribes. An outcome is a reply, an error,
not-delivered, or unknown: the member may have acted on the request. It exits 0
only if there is a member, and every one replied.`, 1, 2,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			data, err := readRequest(cmd, args[1:])
			if err != nil {
				return err
			}
			opening, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			// The timeout bounds the wait for a reply, so no stall time has to.
			group, err := openGroup(opening, cmd, node, args[0], members, voice.with(midplane.WithStallTime(midplane.Forever))...)
			if err != nil {
				return err
			}
			outcomes, err := request.Ask(cmd.Context(), group, members, data, wait, timeout)
			if err != nil {
				return err
			}
			if err := show(cmd, asJSON, outcomes, request.Table); err != nil {
				return err
			}
			if len(outcomes) == 0 {
				return fmt.Errorf("nobody subscribes to %q", args[0])
			}
			if failed := slices.DeleteFunc(slices.Clone(outcomes), request.Outcome.Replied); len(failed) > 0 {
				return fmt.Errorf("%d of %d members gave no reply", len(failed), len(outcomes))
			}
			return nil
		})
	groupFlags(cmd, &members, "wait", "timeout")
	cmd.Flags().DurationVar(&wait, "wait", 2*time.Second, "go on without those of --members that have no subscriber after this long")
	cmd.Flags().DurationVar(&timeout, "timeout", defaultReplyTimeout, "wait this long for the replies")
	voice.addFlag(cmd)
	return jsonFlag(cmd, &asJSON)
}

func callCommand() *cobra.Command {
	var to midplane.Addr
	var timeout time.Duration
	var voice voice
	cmd := clientCommand("call ADDR SERVICE [REQUEST]", `Send one request to a service, and print its reply

ADDR is as for send, and may be "any". The request is the argument, or else all of
standard input. The reply is printed byte for byte. The call goes on through a
switchover or a takeover.`, 2, 3,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			data, err := readRequest(cmd, args[2:])
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			// The daemon must not deliver a request long after its caller has given up.
			conn, err := node.ConnectContext(ctx, to, args[1], voice.with(midplane.WithHoldTime(timeout))...)
			if err != nil {
				return err
			}
			reply, err := conn.Call(ctx, data)
			if err != nil {
				return err
			}
			return output(cmd, string(reply))
		})
	cmd.Flags().DurationVar(&timeout, "timeout", defaultReplyTimeout, "wait this long for the reply")
	voice.addFlag(cmd)
	serviceArgs(cmd, &to, "timeout")
	return cmd
}

func answerCommand() *cobra.Command {
	var r receiving
	cmd := clientCommand("answer [--group] NAME -- COMMAND...", `Answer a service's or a group's requests from a command

The command runs once for each request, one at a time, with the request on its
standard input. Its standard output is the reply. If it exits with other than 0,
the status and its standard error are the error. MIDPLANE_FROM is the caller's
address, and MIDPLANE_REPEAT is 1 if the request may have been handled before.
A plain message, as from send, runs the command too, and gets no reply. If the
command fails, that message stays unconsumed, and answer exits 1. It goes on after
a gap, but then exits 1 in the end, as sub and recv do.`, 2, math.MaxInt,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			ctx, flaws := cmd.Context(), watchFlaws(cmd, node, r.untilEnd)
			receiver, err := r.open(ctx, node, args[0])
			if err == nil {
				err = request.Answer(ctx, receiver, args[1:], flaws.notify, flaws.notice)
			}
			return flaws.verdict(ctx, err, "what was handled")
		})
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		_, err := exec.LookPath(args[1])
		return errors.Join(checkName(args[0]), err)
	}
	r.addFlags(cmd)
	cmd.Flags().BoolVar(&r.group, "group", false, "NAME is a group, as for ask, and not a service, as for call")
	cmd.MarkFlagsMutuallyExclusive("group", "instance")
	return cmd
}
