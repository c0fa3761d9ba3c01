package cli

import (
	"syscall"
	"testing"
)

func TestADaemonThatStopsWithMessagesHeldSaysSoAndExitsZero(t *testing.T) {
	c := newLab(t, "1.1.1", "--bare")
	daemon := c.Daemon("1.1.1")
	daemon.AwaitComplaint("msg=ready")
	send := c.On("1.1.1", "send", "1.2", "nobody").Input("held\n")
	send.AwaitComplaint("waiting")
	daemon.Signal(syscall.SIGTERM).Exits(0, "level=ERROR", "has not consumed message 1")
	send.Exits(1)
}
