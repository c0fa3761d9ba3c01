package mixed

import (
	"context"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestWhatACardOfTheReleaseCannotDoNamesIt(t *testing.T) {
	t.Parallel()
	const home, aged, young = first, left, right
	c := &chassis{rig.NewLab(t, strings.Join([]string{home, aged, young}, ","), "--bare"), old("", aged), map[string]*rig.Process{}}
	for _, card := range []string{aged, young, home} {
		c.start(card)
	}
	c.Receive(aged, "recv", "jobs")
	subs := c.subscribe([]string{aged, young}, "fib")
	c.On(home, "ping", aged, "--count=1", "--timeout=1m").Exits(0)
	c.AwaitName(home, "fib", 1)

	const warning = aged + " runs 0.1.0"
	if names := c.On(home, "names").Exits(0, warning); strings.Contains(names, aged) {
		t.Errorf("the release has names:\n%s", names)
	}
	c.On(home, "send", "any", "jobs", "--hold-time=100ms").Input("lost\n").Exits(1, "no instance listens", aged)
	c.On(home, "pub", "fib").Input("found\n").Exits(0, warning)
	c.publish(home, "fib", []string{aged, young}).Input("named\n").Exits(0)
	addToAnOpenGroup(t, c.Socket(home), aged)
	rig.Same(t, awaitLines(subs[0], 2), "named\nadded\n")
	rig.Same(t, awaitLines(subs[1], 3), "found\nnamed\nadded\n")

	// Only the senders that have sent to it end with their daemon.
	failing := []*rig.Process{c.On(home, "send", aged, "log"), c.publish(home, "log", []string{aged})}
	lasting := c.On(home, "send", young, "log")
	receivers := []*rig.Process{c.On(aged, "recv", "log"), c.On(aged, "sub", "log"), c.On(young, "recv", "log")}
	for i, sender := range append(failing, lasting) {
		sender.Tell("before")
		receivers[i].AwaitLines(1)
	}
	c.daemons[home].Kill()
	c.start(home)
	for _, sender := range failing {
		sender.Input("after\n").Exits(1, aged+" would not know the stream again")
	}
	lasting.Input("after\n").Exits(0)
	rig.Same(t, awaitLines(receivers[2], 2), "before\nafter\n")
}

func addToAnOpenGroup(t *testing.T, socket, member string) {
	ctx, cancel := context.WithTimeout(t.Context(), rig.Patience)
	defer cancel()
	node, err := midplane.Dial(socket)
	rig.Must(t, err)
	group, err := node.Publish(ctx, "fib")
	rig.Must(t, err)
	rig.Must(t, group.Add(ctx, midplane.MustParseAddr(member)))
	rig.Must(t, group.Send(ctx, []byte("added")))
	rig.Must(t, group.Flush(ctx))
	rig.Must(t, node.Close())
}

func awaitLines(p *rig.Process, count int) string {
	p.AwaitLines(count)
	return p.Stdout.String()
}
