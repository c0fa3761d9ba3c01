package capi

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestLibrary(t *testing.T) {
	w := newWorkshop(t)
	t.Run("exports", w.testExports)
	t.Run("header", w.testHeader)
	t.Run("lab", func(t *testing.T) {
		c := rig.NewLab(t, "1.1.1,1.1.2,1.2.1")
		t.Run("example", func(t *testing.T) { w.testExample(t, c.Within(t)) })
		api := w.compile(t, "testdata/api.c", "cc")
		start := func(t *testing.T, scenario string) *rig.Process {
			return rig.Launch(t, exec.Command(api, scenario, c.Socket("1.1.1"), c.Socket("1.1.2"), c.Socket("1.2.1")))
		}
		for _, scenario := range []string{"misuse", "sizes", "unconsumed", "any", "event_loop", "loss", "requests", "roles", "signals"} {
			t.Run(scenario, func(t *testing.T) { start(t, scenario).Exits(0) })
		}
		t.Run("restart", func(t *testing.T) {
			p := start(t, "restart")
			for i, command := range []string{"kill", "start"} {
				p.AwaitLines(i + 1)
				c.Within(t).Do(command, "1.2.1")
				p.Tell("")
			}
			rig.Same(t, p.Exits(0), "kill\nstart\n")
		})
	})
}

func (w workshop) testExports(t *testing.T) {
	library, err := elf.Open(w.path("libmidplane.so"))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = library.Close() }()
	symbols, noSymbols := library.DynamicSymbols()
	soname, noSoname := library.DynString(elf.DT_SONAME)
	header, noHeader := os.ReadFile(w.path("midplane.h"))
	if err := errors.Join(noSymbols, noSoname, noHeader); err != nil {
		t.Fatal(err)
	}
	if !slices.Equal(soname, []string{"libmidplane.so.0"}) {
		t.Errorf("the soname is %q", soname)
	}
	var exported, declared []string
	for _, symbol := range symbols {
		if symbol.Section != elf.SHN_UNDEF {
			exported = append(exported, symbol.Name)
		}
	}
	for _, match := range regexp.MustCompile(`(?m)^\w[\w *]*(midplane_\w+)\(`).FindAllSubmatch(header, -1) {
		declared = append(declared, string(match[1]))
	}
	slices.Sort(exported)
	slices.Sort(declared)
	if !slices.Equal(exported, declared) {
		t.Errorf("the library exports\n%v\nand the header declares\n%v", exported, declared)
	}
}

func (w workshop) testHeader(t *testing.T) {
	source := fmt.Appendf(nil, `#include <midplane.h>
int main(void) { return MIDPLANE_MAX_MESSAGE != %d || MIDPLANE_STARTING != %d || MIDPLANE_ACTIVE != %d || MIDPLANE_STANDBY != %d ||
	MIDPLANE_SUSPENDED != %d || MIDPLANE_URGENT != %d || *midplane_last_error(); }
`, midplane.MaxMessage, midplane.Starting, midplane.Active, midplane.Standby, midplane.Suspended, midplane.Urgent)
	if err := os.WriteFile(w.path("constants.c"), source, 0o600); err != nil {
		t.Fatal(err)
	}
	rig.Run(t, w.compile(t, w.path("constants.c"), "cc", "-std=c99"))
	rig.Run(t, w.compile(t, w.path("constants.c"), "c++", "-std=c++11"))
}

func (w workshop) testExample(t *testing.T, c *rig.Lab) {
	const count = 20000
	routes := w.compile(t, "../../examples/c/routes.c", "cc")
	var want strings.Builder
	for i := range count {
		fmt.Fprintf(&want, "10.%d.%d.0/24 from 1.1.1\n", i/256, i%256)
	}
	members := []*rig.Process{c.Exec("1.1.2", routes, "receive", fmt.Sprint(count)), c.Exec("1.2.1", routes, "receive", fmt.Sprint(count))}
	c.Exec("1.1.1", routes, "send", "1.1.2,1.2.1", fmt.Sprint(count)).Exits(0)
	for _, member := range members {
		rig.Same(t, member.Exits(0), want.String())
	}
}
