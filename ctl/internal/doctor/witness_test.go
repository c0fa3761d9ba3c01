package doctor

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
)

func TestAStandbyThatLacksAWitnessIsAProblemUntilItIsCured(t *testing.T) {
	chassis := midplanetest.New()
	defer func() { _ = chassis.Close() }()
	open := func(addr string) *midplane.Node {
		node, err := chassis.Open(midplane.Config{Addr: midplane.MustParseAddr(addr)})
		if err != nil {
			t.Fatal(err)
		}
		return node
	}
	await := func(node *midplane.Node, what string, found func(Finding) bool) {
		t.Helper()
		for deadline := time.Now().Add(20 * time.Second); ; time.Sleep(10 * time.Millisecond) {
			var e exam
			if e.checkDaemon(t.Context(), node); slices.ContainsFunc(e.findings, found) {
				return
			} else if time.Now().After(deadline) {
				t.Fatalf("no finding of %s in %v", what, e.findings)
			}
		}
	}
	says := func(text string) func(Finding) bool {
		return func(f Finding) bool { return f.Verdict == OK && strings.Contains(f.Detail, text) }
	}
	active, witness := open("1.1.1"), open("1.2.1")
	await(active, "an active", says("is active"))
	standby := open("1.1.2")
	await(standby, "a standby", says("is standby"))
	await(standby, "its peers", says("2 up"))

	chassis.Partition([]midplane.Addr{standby.Addr()}, []midplane.Addr{active.Addr(), witness.Addr()})
	await(standby, "the lack of a witness", func(f Finding) bool {
		return f.Verdict == Problem && strings.Contains(f.Detail, "no witness") && strings.Contains(f.Cure, "midplanectl role active")
	})
	if err := standby.SetRole(midplane.Active); err != nil {
		t.Fatal(err)
	}
	await(standby, "the cure", says("is active"))
}
