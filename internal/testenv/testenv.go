// Package testenv gives a test a chassis of network namespaces, and the frames on
// its cables. Only tests import it. It is not under test/ with the other rigs
// because the tests of xdp and bpf, which lie beside their code, need it too.
package testenv

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/midplane-net/midplane/internal/lab"
)

// Chassis builds a chassis that lasts until the test ends. It calls [RequireRoot] first.
func Chassis(t testing.TB, config lab.Config) *lab.Chassis {
	t.Helper()
	RequireRoot(t)
	chassis, err := lab.New(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := chassis.Close(); err != nil {
			t.Error(err)
		}
	})
	return chassis
}

// RequireRoot skips the test if this process may not build a chassis. Where the CI
// environment variable is set it fails instead, since a skip would go unseen.
func RequireRoot(t testing.TB) {
	t.Helper()
	err := lab.CheckPrivileges()
	if err == nil {
		return
	}
	if !errors.Is(err, lab.ErrPrivileges) || os.Getenv("CI") != "" {
		t.Fatal(err)
	}
	fmt.Fprintf(os.Stderr, "SKIPPED %s: %v\n", t.Name(), err)
	t.SkipNow()
}
