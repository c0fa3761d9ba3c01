package main

import (
	"debug/elf"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/midplane-net/midplane"
)

func TestLibrary(t *testing.T) {
	w := newWorkshop(t)
	t.Run("exports", w.testExports)
	t.Run("header", w.testHeader)
	t.Run("lab", func(t *testing.T) {
		w.startLab(t, "1.1.1,1.1.2,1.2.1")
		t.Run("example", w.testExample)
		api := w.compile(t, "testdata/api.c", "cc")
		for _, scenario := range []string{"misuse", "sizes", "unconsumed", "event_loop", "loss", "requests", "roles", "signals"} {
			t.Run(scenario, func(t *testing.T) { run(t, api, scenario, w.socket("1.1.1"), w.socket("1.1.2"), w.socket("1.2.1")) })
		}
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
	header, noHeader := os.ReadFile("midplane.h")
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
	run(t, w.compile(t, w.path("constants.c"), "cc", "-std=c99"))
	run(t, w.compile(t, w.path("constants.c"), "c++", "-std=c++11"))
}

func (w workshop) testExample(t *testing.T) {
	const count = 20000
	routes := w.compile(t, "../examples/c/routes.c", "cc")
	on := func(card string, args ...string) string {
		return run(t, w.path("midplanectl"), append([]string{"lab", "--dir", w.path("lab"), "exec", card, routes}, args...)...)
	}
	var want strings.Builder
	for i := range count {
		fmt.Fprintf(&want, "10.%d.%d.0/24 from 1.1.1\n", i/256, i%256)
	}
	var members sync.WaitGroup
	for _, card := range []string{"1.1.2", "1.2.1"} {
		members.Go(func() {
			if got := on(card, "receive", fmt.Sprint(count)); got != want.String() {
				t.Errorf("%s printed %d bytes, want %d:\n%.200s", card, len(got), want.Len(), got)
			}
		})
	}
	on("1.1.1", "send", "1.1.2,1.2.1", fmt.Sprint(count))
	members.Wait()
}
