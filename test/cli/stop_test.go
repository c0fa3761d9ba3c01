package cli

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestADaemonThatStopsWithMessagesHeldSaysSoAndExitsZero(t *testing.T) {
	c := newLab(t, "1.1.1", "--bare")
	daemon := c.Daemon("1.1.1")
	daemon.AwaitComplaint("msg=ready")
	send := c.On("1.1.1", "send", "1.2", "nobody").Input("held\n")
	send.AwaitComplaint("waiting")
	send.Kill() // or it would take the message on to the next daemon
	rig.Eventually(t, "the daemon to miss its client", func() bool { return len(rig.Report[[]inspect.Client](c, "1.1.1", "clients")) == 1 })
	daemon.Signal(syscall.SIGTERM).Exits(0, "level=ERROR", "has not consumed message 1")
}

func TestAClientOfAStoppingActiveSeesItsTailConsumed(t *testing.T) {
	c := newLab(t, pairAndCard, "--bare")
	var daemons []*rig.Process
	for card := range strings.SplitSeq(pairAndCard, ",") {
		daemon := c.Daemon(card, "--link-tolerance=1m") // which bounds the wait for a tail
		daemon.AwaitComplaint("msg=ready")
		daemons = append(daemons, daemon)
	}
	c.AwaitRole("1.1.2", "standby")
	sub := c.Receive("1.2.1", "sub", "fib").Signal(syscall.SIGSTOP)
	pub := c.On("1.1.1", "pub", "fib", "--members", "1.2.1", "--stall-time", "1m").Input("last\n")
	pub.AwaitComplaint("waiting")
	daemons[0].Signal(syscall.SIGTERM).AwaitComplaint("handed the active role over")
	time.Sleep(200 * time.Millisecond) // in which a daemon that does not wait hangs up
	sub.Signal(syscall.SIGCONT).AwaitLines(1)
	pub.Exits(0)
	daemons[0].Exits(0)
}
