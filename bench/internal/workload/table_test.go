package workload

import (
	"bytes"
	"testing"
)

// A mapTable is as much of a table as verify uses.
type mapTable struct {
	Table
	values map[string][]byte
}

func (m mapTable) Len() (int, error) { return len(m.values), nil }

func (m mapTable) Lookup(entries []Entry) (values [][]byte, _ error) {
	for _, entry := range entries {
		values = append(values, m.values[string(entry.Key)])
	}
	return values, nil
}

func TestOnlyTheWholeEditionIsVerified(t *testing.T) {
	first, second := edition{entries: 250, size: 64}, edition{entries: 250, size: 64, revised: 7}
	table := mapTable{values: map[string][]byte{}}
	for key, value := range second.unrevised {
		table.values[string(key)] = bytes.Clone(value)
	}
	if len(table.values) != 243 || first.verify(table) == nil {
		t.Errorf("the %d unrevised entries are too many, or pass for all", len(table.values))
	}
	changed := 0
	for batch := range second.batches {
		for _, entry := range batch {
			if !bytes.Equal(table.values[string(entry.Key)], entry.Value) {
				table.values[string(entry.Key)] = bytes.Clone(entry.Value)
				changed++
			}
		}
	}
	if err := second.verify(table); err != nil || changed != 7 {
		t.Errorf("after %d changes: %v", changed, err)
	}
	if first.verify(table) == nil {
		t.Error("the second edition passes for the first")
	}
}
