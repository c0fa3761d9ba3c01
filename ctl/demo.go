package ctl

import (
	"os/exec"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane/ctl/internal/demo"
	"github.com/midplane-net/midplane/ctl/internal/view"
)

func demoCommand() *cobra.Command {
	options := demo.Options{CardCommand: func() *exec.Cmd { return self("demo", "card") }}
	loss := percentage(0.01)
	cmd := tidyCommand("demo", `Show multicast through loss, a switchover and a takeover

As root, each card is a process in its own network namespace, on AF_XDP.
Otherwise the cards run on the in-memory chassis. Nothing is left behind.`, 0, 0,
		func(cmd *cobra.Command, _ []string) error {
			if options.Routes < 1 {
				return misuse("--routes must be at least 1")
			}
			options.Loss, options.Output, options.Progress = float64(loss), cmd.OutOrStdout(), view.Progress(cmd.ErrOrStderr())
			return demo.Run(cmd.Context(), options)
		})
	cmd.Flags().IntVar(&options.Routes, "routes", 1_000_000, "how many routes to multicast")
	cmd.Flags().Var(&loss, "loss", "the share of frames that each card misses")
	cmd.Flags().BoolVar(&options.Memory, "memory", false, "use the in-memory chassis even as root")

	card := command("card", "Be one card of the demo", 0, 0, func(cmd *cobra.Command, _ []string) error {
		return demo.ServeCard(cmd.Context())
	})
	card.Hidden = true
	cmd.AddCommand(card)
	return cmd
}
