package view

import "testing"

func TestChosenNamesStayInTheirCells(t *testing.T) {
	var table Table
	table.Row("a\tb\n\x1b[2J", 1)
	table.Row("é\xff\u202e\u009b", "")
	if got, want := table.String(), `a\tb\n\x1b[2J`+"      1\n"+`é\xff\u202e\u009b`+"  -\n"; got != want {
		t.Errorf("got\n%swant\n%s", got, want)
	}
}
