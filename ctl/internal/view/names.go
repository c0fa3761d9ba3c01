package view

import (
	"cmp"
	"fmt"

	"github.com/midplane-net/midplane/inspect"
)

// Names shows one listener, or one processor's subscription, a row.
func Names(names []inspect.Name) string {
	var t Table
	t.Row("NAME", "KIND", "ADDR", "PID")
	for _, n := range names {
		t.Row(n.Name, n.Kind, n.Addr, orBlank(n.PID))
	}
	return t.String()
}

// A NameChange is a name that has been "added" or "removed".
type NameChange struct {
	Change string `json:"change"`
	inspect.Name
}

// NameChanges lists the removals first, so that a name that has come back ends up there.
func NameChanges(removed, added []inspect.Name) (changes []NameChange) {
	for _, n := range removed {
		changes = append(changes, NameChange{"removed", n})
	}
	for _, n := range added {
		changes = append(changes, NameChange{"added", n})
	}
	return changes
}

// Changes come one at a time, so their columns have fixed widths.
const nameChangeFormat = "%-7s  %-24s  %-12s  %-9s  %s\n"

// NameChangeHeading stands above the rows of [NameChange.String].
var NameChangeHeading = fmt.Sprintf(nameChangeFormat, "CHANGE", "NAME", "KIND", "ADDR", "PID")

func (c NameChange) String() string {
	return fmt.Sprintf(nameChangeFormat, c.Change, Text(c.Name.Name), Text(string(c.Kind)), c.Addr, cmp.Or(fmt.Sprint(orBlank(c.PID)), "-"))
}
