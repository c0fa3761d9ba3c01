package cli

import (
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestReceiversFailIfAStreamEndedWhileTheirDaemonWasAway(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	sub := c.Receive("1.2.1", "sub", "fib", "--count", "20")
	answer := c.Receive("1.2.1", "answer", "--group", "fib", "--", "true")
	pub := c.On("1.1.1", "pub", "fib", "--members", "1.2.1")
	_, err := pub.Stdin.Write([]byte(rig.Numbers(1, 10)))
	rig.Must(t, err)
	sub.AwaitLines(10)
	c.Do("kill", "1.2.1")
	pub.Input(rig.Numbers(11, 20)).Exits(1, "1.2.1 may have missed")
	c.Do("start", "1.2.1")

	answer.AwaitComplaint("gap: may have missed")
	answer.Signal(syscall.SIGTERM).Exits(1, "incomplete")
	c.On("1.1.1", "pub", "fib", "--members", "1.2.1").Input(rig.Numbers(21, 30)).Exits(0)
	rig.Same(t, sub.Exits(1, "gap: may have missed message 11 and all later ones from 1.1.1", "incomplete"), rig.Numbers(1, 10)+rig.Numbers(21, 30))
}

func TestSendFailsIfItsMessageFailsInAnswer(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	answer := c.Receive("1.2.1", "answer", "jobs", "--", "false")
	send := c.On("1.1.1", "send", "1.2", "jobs", "--hold-time", "2s").Input("job\n")
	answer.Exits(1, "stays unconsumed")
	send.Exits(1, "may have missed message 1")
}
