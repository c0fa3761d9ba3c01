package ctl

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
)

// A scope is the cards that a command looks at: by default its own.
type scope struct {
	card    midplane.Addr
	all     bool
	timeout time.Duration
}

func (s *scope) addFlags(cmd *cobra.Command) *cobra.Command {
	var card string
	cmd.Flags().StringVar(&card, "card", "", "look at the processor or role at `ADDR`, and not at this card")
	cmd.Flags().BoolVar(&s.all, "all", false, "look at every card of the chassis")
	cmd.Flags().DurationVar(&s.timeout, "timeout", 3*time.Second, "how long to wait for other cards")
	cmd.PreRunE = func(*cobra.Command, []string) (err error) {
		if cmd.Flags().Changed("card") {
			if s.card, err = parseAddr(card); s.all {
				return errors.New("give --card or --all, not both")
			}
		}
		return errors.Join(err, checkPositive(cmd, "timeout"))
	}
	return cmd
}

// look asks each card in the scope. Without --all there is one result.
func look[T any](ctx context.Context, s *scope, node *midplane.Node, ask survey.Question[T]) (survey.Results[T], error) {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	if s.all {
		return survey.All(ctx, node, ask)
	}
	results := survey.Some(ctx, node, ask, cmp.Or(s.card, node.Addr()))
	return results, results.Err()
}
