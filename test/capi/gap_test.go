package capi

import (
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestTheExampleIsToldOfAnEndThatItsDaemonMissedAndGoesOn(t *testing.T) {
	routes := newWorkshop(t).compile(t, "../../examples/c/routes.c", "cc")
	c := rig.NewLab(t, "1.1.1,1.2.1")
	receiver := c.Exec("1.2.1", routes, "receive", "2")
	pub := c.On("1.1.1", "pub", "routes", "--members", "1.2.1")
	pub.Tell("one")
	receiver.AwaitLines(1)
	c.Do("kill", "1.2.1")
	pub.Input("two\n").Exits(1)
	c.Do("start", "1.2.1")
	receiver.AwaitComplaint("and all later ones from 1.1.1")
	c.On("1.1.1", "pub", "routes", "--members", "1.2.1").Input("three\n").Exits(0)
	rig.Same(t, receiver.Exits(0), "one from 1.1.1\nthree from 1.1.1\n")
}
