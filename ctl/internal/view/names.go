package view

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/table"
)

// A Name is a service, a subscription, or one process's part in a table.
type Name struct {
	inspect.Name
	Part  string        `json:"part,omitempty"`
	Owner midplane.Addr `json:"owner,omitzero"`
}

const tableKind inspect.NameKind = "table"

// Fold returns the names that begin with prefix, with one for each process that has a
// table in place of the several that it listens to.
func Fold(directory []inspect.Name, prefix string) []Name {
	names, writers := []Name{}, map[Name]bool{}
	for _, listed := range directory {
		n := Name{Name: listed}
		if id, part, ok := table.ParseService(listed.Name); ok {
			if listed.Kind != inspect.Service {
				continue
			}
			n.Name.Name, n.Kind, n.Owner = id.Name, tableKind, id.Owner
			n.Part = map[table.Part]string{table.Writing: writer, table.Serving: standby, table.Reading: reader}[part]
			writers[n.holder()] = writers[n.holder()] || n.Part == writer
		}
		if strings.HasPrefix(n.Name.Name, prefix) {
			names = append(names, n)
		}
	}
	names = slices.DeleteFunc(names, func(n Name) bool { return n.Part == standby && writers[n.holder()] })
	slices.SortFunc(names, func(a, b Name) int {
		return cmp.Or(cmp.Compare(a.Name.Name, b.Name.Name), cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Owner, b.Owner),
			cmp.Compare(b.Part, a.Part), cmp.Compare(a.Addr, b.Addr), cmp.Compare(a.Instance, b.Instance)) // the writer first
	})
	return names
}

// holder is the same for all of one process's parts in a table.
func (n Name) holder() Name {
	n.Part, n.Instance = "", 0
	return n
}

func (n Name) part() string {
	if n.Part == "" {
		return ""
	}
	return fmt.Sprintf("%s, owner %v", n.Part, n.Owner)
}

// Names shows one listener, one processor's subscription, or one copy of a table a row.
func Names(names []Name) string {
	heading := []any{"NAME", "KIND", "ADDR", "PID"}
	if slices.ContainsFunc(names, func(n Name) bool { return n.Kind == tableKind }) {
		heading = append(heading, "PART")
	}
	var t Table
	t.Row(heading...)
	for _, n := range names {
		t.Row([]any{n.Name.Name, n.Kind, n.Addr, orBlank(n.PID), n.part()}[:len(heading)]...)
	}
	return t.String()
}

// A NameChange is a name that has been "added" or "removed".
type NameChange struct {
	Change string `json:"change"`
	Name
}

// NameChanges lists the removals first, so that a name that has come back ends up there.
func NameChanges(before, now []Name) (changes []NameChange) {
	for _, n := range Without(before, now) {
		changes = append(changes, NameChange{"removed", n})
	}
	for _, n := range Without(now, before) {
		changes = append(changes, NameChange{"added", n})
	}
	return changes
}

// Without returns the items that are not among the others.
func Without[T comparable](items, others []T) []T {
	excluded := make(map[T]bool, len(others))
	for _, item := range others {
		excluded[item] = true
	}
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return excluded[item] })
}

// Changes come one at a time, so their columns have fixed widths.
func nameChangeRow(cells ...any) string {
	return strings.TrimSpace(fmt.Sprintf("%-7s  %-24s  %-12s  %-9s  %-7s  %s", cells...)) + "\n"
}

// NameChangeHeading stands above the rows of [NameChange.String].
var NameChangeHeading = nameChangeRow("CHANGE", "NAME", "KIND", "ADDR", "PID", "")

func (c NameChange) String() string {
	n := c.Name
	return nameChangeRow(c.Change, Text(n.Name.Name), Text(string(n.Kind)), n.Addr, cmp.Or(fmt.Sprint(orBlank(n.PID)), "-"), n.part())
}
