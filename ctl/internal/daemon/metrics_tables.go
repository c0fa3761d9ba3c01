package daemon

import (
	"context"
	"slices"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/table"
)

// copyPatience is the longest that a stopped process holds up a scrape.
const copyPatience = 500 * time.Millisecond

// tables asks only the copies of those that this card writes, so that scraping a whole
// chassis asks each copy once.
func (s scrape) tables(ctx context.Context, node *midplane.Node, tables []survey.Table) {
	for _, t := range tables {
		if t.Here {
			s.gauge("table_has_writer", "1 if a table that this card has a copy of has a writer.", oneIf(t.Writer != 0), tableLabels(t.ID))
		}
	}
	written := slices.DeleteFunc(tables, func(t survey.Table) bool { return t.Writer != node.Addr() })
	for _, status := range survey.Inspect(ctx, node, written, copyPatience) {
		s.table(status)
	}
}

// table sums the copies on each card, since processes come and go.
func (s scrape) table(status table.Status) {
	if status.Writer.Addr != 0 {
		s.gauge("table_entries", "Entries that the writer has.", float64(status.Writer.Entries), tableLabels(status.Table))
	}
	cards := map[midplane.Addr]view.Tally{}
	for _, c := range status.Readers {
		sum := cards[c.Addr]
		sum.Add(c)
		cards[c.Addr] = sum
	}
	for card, sum := range cards {
		l := tableLabels(status.Table)
		l["card"] = card.String()
		s.gauge("table_copies", "Readers, and the standby's copy.", float64(sum.Copies), l)
		s.gauge("table_copies_stale", "Copies that have not caught up, or do not answer.", float64(sum.Stale), l)
		s.gauge("table_lag_writes", "Writes that the slowest application is behind.", float64(sum.Lag), l)
		s.gauge("table_resyncs", "Times that the present copies have had to find their place.", float64(sum.Resyncs), l)
		s.gauge("table_refused_keys", "Keys whose last change was refused.", float64(sum.Refused), l)
	}
}

func tableLabels(id table.ID) labels { return labels{"table": id.Name, "owner": id.Owner.String()} }
