package layering

import (
	"go/ast"
	"go/parser"
	"go/token"
	"path/filepath"
	"slices"
	"testing"
)

// A step of the wall clock can move no timer that never reads it. Package clock,
// which the driver tells the time by, reads CLOCK_MONOTONIC.
func TestTimersNeverSeeTheWallClock(t *testing.T) {
	readers := []string{"Now", "Since", "Until"}
	// Elsewhere a time.Time will do, since it is compared by its monotonic reading.
	wallReadings := []string{"Unix", "UnixMilli", "UnixMicro", "UnixNano", "CLOCK_REALTIME", "Gettimeofday"}
	for _, p := range stateMachines.and(".", "internal/clock", "internal/driver", "internal/ipc", "replica", "netconn", "table", "xdp").among(t, list(t, "./...")) {
		timeless := stateMachines.has(p.ImportPath)
		for _, name := range p.GoFiles {
			path := filepath.Join(p.Dir, name)
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err != nil {
				t.Fatal(err)
			}
			for node := range ast.Preorder(file) {
				use, ok := node.(*ast.SelectorExpr)
				if !ok {
					continue
				}
				from, _ := use.X.(*ast.Ident)
				if name := use.Sel.Name; slices.Contains(wallReadings, name) || timeless && from.String() == "time" && slices.Contains(readers, name) {
					t.Errorf("%s uses %s", path, name)
				}
			}
		}
	}
}
