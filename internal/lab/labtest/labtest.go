// Package labtest gives a test a chassis of network namespaces.
package labtest

import (
	"errors"
	"fmt"
	"os"
	"testing"

	"github.com/midplane-net/midplane/internal/lab"
)

// New builds a chassis that lasts until the test ends. It calls [Require] first.
func New(t testing.TB, config lab.Config) *lab.Chassis {
	t.Helper()
	Require(t)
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

// Require skips the test if this process may not build a chassis. Where the CI
// environment variable is set it fails instead, since a skip would go unseen.
func Require(t testing.TB) {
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
