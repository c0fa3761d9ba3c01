package table

import (
	"testing"

	"github.com/midplane-net/midplane/test/internal/mutant"
)

const astray = "no writer had|does not converge|is behind"

var mutants = []mutant.Bug{
	mutant.New("sweeps before a listing", "table/copy.go", "Sweep(store.Foreign,", "Sweep(0,", "no writer has removed"),
	mutant.New("takes a listing begun for one finished", "table/writer.go", "w.err == nil {\n\t\tfor r", "w.err == nil {\n\t\tc.store.Sweep(0, 0)\n\t\tfor r", "no writer has removed"),
	mutant.New("splits a batch", "table/writer.go", "flags = store.Batched | store.More", "flags = 0", "a batch without"),
	mutant.New("calls with the latest change first", "table/application.go", "return a.apply(a.list.changes)",
		"l := a.list.changes\nl[0], l[len(l)-1] = l[len(l)-1], l[0]\nreturn a.apply(l)", "out of order"),
	mutant.New("confirms before the function has", "table/application.go", "c.app == nil || c.app.apply == nil", "true", "although Applied"),
	mutant.New("forgets the changes of a failed call", "table/application.go", "a.failure = failure; failure != nil", "a.failure = failure; false", astray),
	mutant.New("goes on over a hole", "table/follow.go", " || h.From > f.source.cursor.Version", "", astray),
	mutant.New("fetches from a log that has lost deletions", "table/answer.go", "c.store.Floor > max(b.To.Version, q.Version)", "false", astray),
	mutant.New("compacts a deletion that is needed", "table/internal/store/compact.go", "r.Version() <= s.Kept)", "true)", astray),
	mutant.New("passes on what is unchanged", "table/internal/store/store.go", "bytes.Equal(old.Value(), value)", "false", "out of order|has not made"),
	mutant.New("takes over with an empty table", "table/serve.go", "c.store.Version++", "c.store.Free()\nc.store.Version = 1 << 40", "another table|no writer has removed"),
}

func TestEveryMutantStillHasItsPlace(t *testing.T) { mutant.CheckPlaces(t, mutants) }

func TestMutants(t *testing.T) {
	const batches, batch = 20, 6
	mutant.Hunt(t, mutants, batches, batch, "-patience=5s")
}
