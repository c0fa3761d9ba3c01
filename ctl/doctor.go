package ctl

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/config"
	"github.com/midplane-net/midplane/ctl/internal/doctor"
	"github.com/midplane-net/midplane/ctl/internal/view"
)

func doctorCommand() *cobra.Command {
	var source config.Source
	var cards scope
	var asJSON bool
	cmd := command("doctor", `Find what keeps this card, or the chassis, from working

It examines the running daemon. Where there is none, give it the daemon's flags
or file: it checks the host, and listens to the chassis for a wrong key or a
duplicate address. It changes nothing, and exits 1 if it finds a problem.

With --card or --all it examines daemons and no host, and follows each stall to
the card and process that cause it. With --all it also compares the cards'
versions, keys, MTUs, timers and arbiters.`, 0, 0,
		func(cmd *cobra.Command, _ []string) error {
			findings, err := examine(cmd.Context(), &cards, &source)
			if err != nil {
				return err
			}
			err = show(cmd, asJSON, findings, findingsTable)
			if problems := slices.DeleteFunc(findings, func(f doctor.Finding) bool { return f.Verdict != doctor.Problem }); len(problems) > 0 {
				return errors.Join(err, fmt.Errorf("problems found: %d", len(problems)))
			}
			return err
		})
	source.AddFlags(cmd.Flags(), "iface", "addr", "key", "insecure", "socket", "ethertype", "link-tolerance", "hang-timeout")
	return cards.addFlags(jsonFlag(cmd, &asJSON))
}

func examine(ctx context.Context, cards *scope, source *config.Source) ([]doctor.Finding, error) {
	settings, err := loadSettings(source)
	if err != nil {
		return nil, err
	}
	if !cards.all && cards.card == 0 {
		return doctor.Examine(ctx, settings, source), nil
	}
	node, err := midplane.Dial(settings.Socket)
	if err != nil {
		return nil, err
	}
	// Closing the node would wait once more for a slow card. The daemon does it instead.
	ctx, cancel := context.WithTimeout(ctx, cards.timeout)
	defer cancel()
	if cards.all {
		return doctor.ExamineChassis(ctx, node)
	}
	return doctor.ExamineCard(ctx, node, cards.card)
}

func findingsTable(findings []doctor.Finding) string {
	var t view.Table
	for _, f := range findings {
		if f.Card != 0 {
			f.Check = fmt.Sprint(f.Card, " ", f.Check)
		}
		t.Row(f.Verdict, f.Check, f.Detail)
		if f.Cure != "" {
			t.Row(" ", " ", "cure: "+f.Cure)
		}
	}
	return t.String()
}
