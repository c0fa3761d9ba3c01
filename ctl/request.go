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
	cmd := clientCommand("ask GROUP [REQUEST] --members 1.2.1,1.3.1", `Send one request to a group, and print each member's outcome

The request is the argument, or else all of standard input. An outcome is a
reply, an error, not-delivered, or unknown: the member may have acted on the
request. It exits 0 only if every member replied.`, 1, 2,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			data, err := readRequest(cmd, args[1:])
			if err != nil {
				return err
			}
			outcomes, err := request.Ask(cmd.Context(), node, args[0], members, data, wait, timeout)
			if err != nil {
				return err
			}
			if err := show(cmd, asJSON, outcomes, request.Table); err != nil {
				return err
			}
			if failed := slices.DeleteFunc(slices.Clone(outcomes), request.Outcome.Replied); len(failed) > 0 {
				return fmt.Errorf("%d of %d members gave no reply", len(failed), len(outcomes))
			}
			return nil
		})
	groupFlags(cmd, &members, "wait", "timeout")
	cmd.Flags().DurationVar(&wait, "wait", 2*time.Second, "go on without the members that have no subscriber after this long")
	cmd.Flags().DurationVar(&timeout, "timeout", defaultReplyTimeout, "wait this long for the replies")
	return jsonFlag(cmd, &asJSON)
}

func callCommand() *cobra.Command {
	var to midplane.Addr
	var timeout time.Duration
	cmd := clientCommand("call ADDR SERVICE [REQUEST]", `Send one request to a service, and print its reply

The request is the argument, or else all of standard input. The reply is printed
byte for byte. The call goes on through a switchover or a takeover.`, 2, 3,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			data, err := readRequest(cmd, args[2:])
			if err != nil {
				return err
			}
			// The daemon must not deliver a request long after its caller has given up.
			conn, err := node.Connect(to, args[1], midplane.WithHoldTime(timeout))
			if err != nil {
				return err
			}
			ctx, cancel := context.WithTimeout(cmd.Context(), timeout)
			defer cancel()
			reply, err := conn.Call(ctx, data)
			if err != nil {
				return err
			}
			return output(cmd, string(reply))
		})
	cmd.Flags().DurationVar(&timeout, "timeout", defaultReplyTimeout, "wait this long for the reply")
	serviceArgs(cmd, &to, "timeout")
	return cmd
}

func answerCommand() *cobra.Command {
	var group bool
	cmd := clientCommand("answer [--group] NAME -- COMMAND...", `Answer a service's or a group's requests from a command

The command runs once for each request, one at a time, with the request on its
standard input. Its standard output is the reply. If it exits with other than 0,
the status and its standard error are the error. MIDPLANE_FROM is the caller's
address, and MIDPLANE_REPEAT is 1 if the request may have been handled before.
A plain message, as from send, runs the command too, and gets no reply. If the
command fails, that message stays unconsumed, and answer exits 1. It goes on after
a gap, but then exits 1 in the end, as sub and recv do.`, 2, math.MaxInt,
		func(cmd *cobra.Command, args []string, node *midplane.Node) error {
			open := node.Listen
			if group {
				open = node.Subscribe
			}
			receiver, err := open(args[0])
			if err != nil {
				return err
			}
			flaws := watchFlaws(cmd, node)
			err = request.Answer(cmd.Context(), receiver, args[1:], flaws.notify, flaws.missed)
			return errors.Join(untilStopped(cmd.Context(), err), flaws.err("what was handled"))
		})
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		_, err := exec.LookPath(args[1])
		return errors.Join(checkName(args[0]), err)
	}
	cmd.Flags().BoolVar(&group, "group", false, "NAME is a group, as for ask, and not a service, as for call")
	return cmd
}
