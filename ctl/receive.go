package ctl

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/pipe"
	"github.com/midplane-net/midplane/inspect"
)

func subCommand() *cobra.Command {
	return receiveCommand("sub GROUP", `Print a group's messages

A message is consumed only once it is written out. Gaps are reported on standard
error.`, (*midplane.Node).Subscribe)
}

func recvCommand() *cobra.Command {
	return receiveCommand("recv SERVICE", `Print a service's messages

A message is consumed only once it is written out. Gaps and possible repeats are
reported on standard error. It may start on a standby, and keeps running across
changes of role.`, (*midplane.Node).Listen)
}

func receiveCommand(use, help string, open func(*midplane.Node, string) (*midplane.Receiver, error)) *cobra.Command {
	var format pipe.Format
	var dir string
	var count uint32
	cmd := clientCommand(use, help, 1, 1, func(cmd *cobra.Command, args []string, dial dialer) error {
		if err := checkName(args[0]); err != nil {
			return err
		}
		sink := format.To(cmd.OutOrStdout())
		if dir != "" {
			if err := os.MkdirAll(dir, 0o777); err != nil {
				return err
			}
			sink = pipe.ToDirectory(dir, cmd.OutOrStdout())
		}
		node, err := dial()
		if err != nil {
			return err
		}
		receiver, err := open(node, args[0])
		if err != nil {
			return err
		}
		go reportRestarts(cmd, node)
		if !cmd.Flags().Changed("count") {
			return untilStopped(cmd.Context(), pipe.Receive(cmd.Context(), receiver, sink, -1, notifier(cmd)))
		}
		if err = pipe.Receive(cmd.Context(), receiver, sink, int(count), notifier(cmd)); errors.Is(err, context.Canceled) {
			return fmt.Errorf("interrupted before message %d", count)
		}
		return err
	})
	formatFlag(cmd, &format)
	cmd.Flags().Uint32Var(&count, "count", 0, "exit after `N` messages, and consume no more")
	cmd.Flags().StringVar(&dir, "dir", "", "write each message to a file in this `directory`, and print its path")
	cmd.MarkFlagsMutuallyExclusive("format", "dir")
	return cmd
}

// reportRestarts tells when the daemon goes and comes, until the node is closed.
func reportRestarts(cmd *cobra.Command, node *midplane.Node) {
	for event, err := range node.Events(cmd.Context(), true) {
		if err == nil && (event.Kind == inspect.DaemonLost || event.Kind == inspect.DaemonBack) {
			notef(cmd, "%s: %s", event.Kind, event.Reason)
		}
	}
}
