// Package layering checks which packages may depend on which.
package layering

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	// The test's result is cached by its imports, and so must have all that it checks.
	_ "github.com/midplane-net/midplane/midplanetest"
)

const module = "github.com/midplane-net/midplane"

// list returns the words that go list prints for a template.
func list(t *testing.T, template string, args ...string) []string {
	t.Helper()
	cmd := exec.Command("go", append([]string{"list", "-f", template}, args...)...)
	cmd.Env, cmd.Stderr = append(os.Environ(), "CGO_ENABLED=1"), t.Output()
	output, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	return strings.Fields(string(output))
}

var core = []string{"wire", "ring", "inspect", "internal/control"}

func TestImportsPointOneWay(t *testing.T) {
	for pkg, allowed := range map[string][]string{
		"wire":             nil,
		"ring":             nil,
		"bpf":              nil,
		"xdp":              {"bpf", "ring"},
		"inspect":          {"wire"},
		"internal/control": core,
		"internal/handle":  core,
		"fastpath":         core,
		"slowpath":         core,
		"internal/engine":  append([]string{"fastpath", "slowpath"}, core...),
	} {
		for _, dependency := range list(t, `{{join .Deps " "}}`, module+"/"+pkg) {
			if name, ours := strings.CutPrefix(dependency, module); ours && !slices.Contains(allowed, strings.TrimPrefix(name, "/")) {
				t.Errorf("%s depends on %s; it may depend on %v", pkg, dependency, allowed)
			}
		}
	}
}

func TestStateMachinesDoNoIO(t *testing.T) {
	for _, pkg := range []string{"fastpath", "slowpath", "internal/engine"} {
		for _, imported := range list(t, `{{join .Imports " "}}`, module+"/"+pkg) {
			if slices.Contains([]string{"os", "syscall", "golang.org/x/sys/unix", "log", "log/slog"}, imported) {
				t.Errorf("%s imports %s", pkg, imported)
			}
		}
	}
}

func TestLibraryStaysLight(t *testing.T) {
	roots := []string{"-deps", module, module + "/midplanetest"}
	for _, m := range list(t, `{{with .Module}}{{.Path}}{{end}}`, roots...) {
		if !slices.Contains([]string{module, "github.com/cilium/ebpf", "golang.org/x/sys"}, m) {
			t.Errorf("importing midplane pulls in %s", m)
		}
	}
	for _, pkg := range list(t, `{{.ImportPath}}`, roots...) {
		for _, tool := range []string{"/ctl", "/bench", "/internal/lab", "/test"} {
			if strings.HasPrefix(pkg, module+tool) {
				t.Errorf("importing midplane pulls in %s", pkg)
			}
		}
	}
	if needCgo := list(t, `{{if and .CgoFiles (not .Standard)}}{{.ImportPath}}{{end}}`, roots...); len(needCgo) > 0 {
		t.Errorf("importing midplane needs cgo, for %v", needCgo)
	}
}
