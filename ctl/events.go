package ctl

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
	"github.com/midplane-net/midplane/ctl/internal/view"
)

type eventsRun struct {
	scope
	cmd            *cobra.Command
	asJSON, follow bool
}

func eventsCommand() *cobra.Command {
	var r eventsRun
	r.cmd = clientCommand("events", `Show what has happened lately, and why

With --json each event is one line. With --all the cards' events are merged by
their own clocks, and --follow takes in each card that comes up.`, 0, 0, func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
		return untilStopped(cmd.Context(), r.run(node))
	})
	r.cmd.Flags().BoolVarP(&r.follow, "follow", "f", false, "then wait for more")
	return r.addFlags(jsonFlag(r.cmd, &r.asJSON))
}

func (r *eventsRun) run(node *midplane.Node) error {
	if !r.asJSON {
		if err := r.line("CARD", view.EventHeading); err != nil {
			return err
		}
	}
	if r.follow && !r.all {
		return r.followOne(node.Card(cmp.Or(r.card, node.Addr())))
	}
	results, err := look(r.cmd.Context(), &r.scope, node, survey.Recent)
	if err != nil {
		return err
	}
	recent := survey.Merge(results)
	for _, event := range recent {
		if err := r.print(event); err != nil {
			return err
		}
	}
	if r.follow {
		return r.followAll(node, recent, results.Err())
	}
	return results.Err()
}

func (r *eventsRun) followOne(card midplane.Card) error {
	for event, err := range card.Events(r.cmd.Context(), true) {
		if err == nil {
			err = r.print(survey.Event{Event: event})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// followAll says each of the cards' failures once, as it happens, and fails in the end.
func (r *eventsRun) followAll(node *midplane.Node, shown []survey.Event, missing error) (err error) {
	said := map[string]bool{}
	say := func(failures error) {
		for line := range strings.SplitSeq(failures.Error(), "\n") {
			if !said[line] {
				said[line] = true
				notef(r.cmd, "%s", line)
			}
		}
	}
	if missing != nil {
		say(missing)
	}
	for event, failure := range survey.Follow(r.cmd.Context(), node, shown) {
		switch {
		case failure == nil:
			err = r.print(event)
		case event.Card != 0:
			say(failure)
		default:
			err = untilStopped(r.cmd.Context(), failure)
		}
		if err != nil {
			return err
		}
	}
	if len(said) > 0 {
		return errors.New("the events of some cards may be missing")
	}
	return nil
}

func (r *eventsRun) print(event survey.Event) error {
	if !r.asJSON {
		return r.line(event.Card.String(), view.Event(event.Event))
	}
	if !r.all {
		event.Card = 0
	}
	return outputJSON(r.cmd, event, "")
}

func (r *eventsRun) line(card, text string) error {
	if r.all {
		text = fmt.Sprintf("%-9s  %s", card, text)
	}
	return output(r.cmd, text)
}
