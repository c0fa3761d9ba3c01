package ctl

import (
	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane/ctl/internal/demo"
	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/table"
)

func demoCommand() *cobra.Command {
	options := demo.Options{Daemon: daemonWith()}
	loss := percentage(0.01)
	cmd := tidyCommand("demo", `Show a table of routes through loss, a late card, a switchover and a takeover

As root, each card is a daemon in its own network namespace, on AF_XDP.
Otherwise the cards run on the in-memory chassis. Nothing is left behind.`, 0, 0,
		func(cmd *cobra.Command, _ []string) error {
			if options.Routes < 1 || options.Routes > table.MaxEntries {
				return misuse("--routes must be from 1 to %d", table.MaxEntries)
			}
			options.Loss, options.Output, options.Progress = float64(loss), cmd.OutOrStdout(), view.Progress(cmd.ErrOrStderr())
			return demo.Run(cmd.Context(), options)
		})
	cmd.Flags().IntVar(&options.Routes, "routes", 1_000_000, "how many routes the table has")
	cmd.Flags().Var(&loss, "loss", "the share of frames that each card misses")
	cmd.Flags().BoolVar(&options.Memory, "memory", false, "use the in-memory chassis even as root")
	return cmd
}
