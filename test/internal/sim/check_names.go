package sim

import (
	"fmt"
	"slices"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

// NamesAgree returns an error until every card's directory lists just the applications
// that there are.
func (c *Chassis) NamesAgree() error {
	var want []string
	for _, card := range c.cards {
		for _, s := range card.subscribers {
			name := inspect.Name{Name: s.Spec.Name, Kind: inspect.Service, Addr: card.Addr, PID: s.Spec.PID}
			if s.Spec.Group {
				name.Kind, name.PID = inspect.Subscription, 0
			}
			if text := fmt.Sprint(name); !control.Private(name.Name) && (!s.Spec.Group || !slices.Contains(want, text)) {
				want = append(want, text)
			}
		}
	}
	slices.Sort(want)
	for _, card := range c.cards {
		var got []string
		for _, name := range card.Slow.DescribeNames("").Names {
			name.Instance = 0
			got = append(got, fmt.Sprint(name))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the directory of %v has %q, and the chassis %q", card.Addr, got, want)
		}
	}
	return nil
}
