// Package layering checks which packages may depend on which, and which of them
// another module can import.
package layering

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

const module = "github.com/midplane-net/midplane"

// A pkg is a package as go list describes it, without its tests.
type pkg struct {
	ImportPath, Name, Dir string
	GoFiles, CgoFiles     []string
	Imports, Deps         []string
	Standard              bool
	Module                struct{ Path string }
}

func list(t *testing.T, args ...string) (packages []pkg) {
	t.Helper()
	t.Setenv("CGO_ENABLED", "1")
	output := rig.Run(t, "go", append([]string{"list", "-C", rig.Root(t), "-json"}, args...)...)
	for decoder := json.NewDecoder(strings.NewReader(output)); decoder.More(); {
		var p pkg
		rig.Must(t, decoder.Decode(&p))
		packages = append(packages, p)
	}
	return packages
}

// A set names folders of the module. "." is the root, and "a/..." is a with all below it.
type set []string

func (s set) has(importPath string) bool {
	folder, ours := strings.CutPrefix(importPath+"/", module+"/")
	return ours && slices.ContainsFunc(s, func(name string) bool {
		if tree, ok := strings.CutSuffix(name, "..."); ok {
			return strings.HasPrefix(folder, tree)
		}
		return folder == strings.TrimPrefix(name+"/", "./")
	})
}

func (s set) and(more ...string) set { return slices.Concat(s, more) }

// among returns the set's packages. A name that has none would be a rule that checks nothing.
func (s set) among(t *testing.T, all []pkg) []pkg {
	t.Helper()
	for _, name := range s {
		if !slices.ContainsFunc(all, func(p pkg) bool { return set{name}.has(p.ImportPath) }) {
			t.Errorf("there is no package %s", name)
		}
	}
	return slices.DeleteFunc(slices.Clone(all), func(p pkg) bool { return !s.has(p.ImportPath) })
}

var (
	everything = set{"..."}
	core       = set{"wire", "ring", "inspect", "internal/control"}
	// The simulator runs these as they ship, so they do no I/O and read no clock.
	stateMachines = set{"fastpath/...", "slowpath/...", "internal/engine/...", "internal/ethernet", "internal/control", "internal/call/...", "internal/snapshot/..."}
	rigs          = set{"test/...", "internal/testenv"}
)

func TestImportsPointOneWay(t *testing.T) {
	all := list(t, "./...")
	for name, allowed := range map[string]set{
		"wire":                  nil,
		"ring":                  nil,
		"bpf":                   nil,
		"xdp":                   {"bpf", "ring"},
		"inspect":               {"wire"},
		"internal/control":      core,
		"internal/handle":       core,
		"fastpath/...":          core.and("fastpath/..."),
		"slowpath/...":          core.and("slowpath/..."),
		"internal/engine/...":   core.and("fastpath/...", "slowpath/...", "internal/engine/..."),
		"internal/ethernet":     core.and("fastpath/...", "slowpath/...", "internal/engine/..."),
		"internal/call/...":     core.and("internal/call/..."),
		"internal/snapshot/...": core.and("internal/call/...", "internal/snapshot/..."),
	} {
		for _, p := range (set{name}).among(t, all) {
			for _, dependency := range p.Deps {
				if everything.has(dependency) && !allowed.has(dependency) {
					t.Errorf("%s depends on %s; it may depend on %v", p.ImportPath, dependency, allowed)
				}
			}
		}
	}
}

func TestNetconnAndTableUseThePublicAPIAlone(t *testing.T) {
	for _, name := range []string{"netconn", "table"} {
		for _, p := range list(t, "./"+name+"/...") {
			for _, imported := range p.Imports {
				if everything.has(imported) && !(set{".", "inspect", name + "/..."}).has(imported) {
					t.Errorf("%s imports %s", p.ImportPath, imported)
				}
			}
		}
	}
}

func TestStateMachinesDoNoIO(t *testing.T) {
	for _, p := range stateMachines.among(t, list(t, "./...")) {
		for _, imported := range p.Imports {
			if slices.Contains([]string{"os", "net", "syscall", "golang.org/x/sys/unix", "log", "log/slog"}, imported) {
				t.Errorf("%s imports %s", p.ImportPath, imported)
			}
		}
	}
}

func TestLibraryStaysLight(t *testing.T) {
	for _, p := range list(t, "-deps", ".", "./midplanetest", "./netconn") {
		switch {
		case p.Standard:
		case !slices.Contains([]string{module, "github.com/cilium/ebpf", "golang.org/x/sys"}, p.Module.Path),
			rigs.and("ctl/...", "bench/...", "internal/lab/...").has(p.ImportPath):
			t.Errorf("importing midplane pulls in %s", p.ImportPath)
		case len(p.CgoFiles) > 0:
			t.Errorf("importing midplane needs cgo, for %s", p.ImportPath)
		}
	}
}

func TestOnlyTheNamedPackagesCanBeImported(t *testing.T) {
	forUsers := set{".", "replica", "netconn", "table", "inspect", "midplanetest", "wire/layer"}
	parts := set{"bpf", "xdp", "ring", "fastpath/...", "slowpath", "ctl", "bench", "wire"}
	for _, p := range list(t, "./...") {
		hidden := p.Name == "main" || len(p.GoFiles)+len(p.CgoFiles) == 0 || strings.Contains(p.ImportPath+"/", "/internal/")
		if !hidden && !forUsers.has(p.ImportPath) && !parts.has(p.ImportPath) {
			t.Errorf("any module can import %s: move it into a folder named internal", p.ImportPath)
		}
	}
}

func TestRigsStayApartFromTheProduct(t *testing.T) {
	for _, p := range list(t, "./...") {
		if rigs.and("midplanetest").has(p.ImportPath) {
			continue
		}
		for _, imported := range p.Imports {
			if imported == "testing" || rigs.has(imported) {
				t.Errorf("%s is part of the product, and imports %s", p.ImportPath, imported)
			}
		}
	}
}
