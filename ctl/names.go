package ctl

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

func namesCommand() *cobra.Command {
	var asJSON, follow bool
	cmd := clientCommand("names [PREFIX]", `List every service, subscription and table of the chassis, with its processor

With --follow, each name is added or removed on a line of its own, in JSON too,
beginning with those that are there.`, 0, 1, func(cmd *cobra.Command, args []string, node *midplane.Node) error {
		prefix := strings.Join(args, "")
		warnOfUnlisted(cmd.Context(), cmd, node, "its names are missing here")
		if follow {
			return untilStopped(cmd.Context(), followNames(cmd, node, prefix, asJSON))
		}
		directory, err := node.Names(cmd.Context(), "")
		if err != nil {
			return err
		}
		return show(cmd, asJSON, view.Fold(directory.Names, prefix), view.Names)
	})
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "then print each change")
	return jsonFlag(cmd, &asJSON)
}

func followNames(cmd *cobra.Command, node *midplane.Node, prefix string, asJSON bool) error {
	if !asJSON {
		if err := output(cmd, view.NameChangeHeading); err != nil {
			return err
		}
	}
	var directory []inspect.Name
	for change, err := range node.WatchNames(cmd.Context(), "") {
		before := view.Fold(directory, prefix)
		directory = append(view.Without(directory, change.Removed), change.Added...)
		for _, c := range view.NameChanges(before, view.Fold(directory, prefix)) {
			if err == nil && asJSON {
				err = outputJSON(cmd, c, "")
			} else if err == nil {
				err = output(cmd, c.String())
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// warnOfUnlisted names the cards that the directory knows nothing of, and what follows from that.
func warnOfUnlisted(ctx context.Context, cmd *cobra.Command, node *midplane.Node, consequence string) {
	directory, _ := node.Names(ctx, control.PrivatePrefix) // which no name has; the command's own work meets any error
	for _, addr := range directory.Unlisted {
		notef(cmd, "%v runs 0.1.0, which announces no names: %s", addr, consequence)
	}
}
