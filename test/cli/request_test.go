package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestAskHasAnOutcomeForEachMember(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1,1.3.1,1.4.1,1.5.1")
	c.Receive("1.2.1", "answer", "--group", "health", "--", "tr", "a-z", "A-Z")
	c.Receive("1.3.1", "answer", "--group", "health", "--", "sh", "-c", "echo fan stopped >&2; exit 3")
	c.Receive("1.4.1", "answer", "--group", "health", "--", "sleep", "600").Signal(syscall.SIGSTOP)

	rig.Contains(t, c.On("1.1.1", "ask", "health", "--members", "1.2", "--wait", "1m").Input("well?\n").Exits(0), "1.2.1", "reply", "WELL?\n")
	rig.Contains(t, c.On("1.1.1", "ask", "health", "", "--members", "1.2.1", "--wait", "1m", "--timeout", "1m", "--json").Exits(0), `"reply": ""`)

	var outcomes []struct{ Addr, Outcome, Reply, Error string }
	ask := c.On("1.1.1", "ask", "health", "well?", "--members", "1.2.1,1.3.1,1.4.1,1.5.1,1.6.1,1.7", "--json", "--wait", "3s", "--timeout", "5s")
	rig.Must(t, json.Unmarshal([]byte(ask.Exits(1, "6 of 7 members")), &outcomes))
	var got string
	for _, o := range outcomes {
		got += fmt.Sprint(o.Addr, " ", o.Outcome, "; ")
	}
	rig.Same(t, got, "1.2.1 reply; 1.3.1 error; 1.4.1 unknown; 1.5.1 not-delivered; 1.6.1 not-delivered; 1.7.1 not-delivered; 1.7.2 not-delivered; ")
	rig.Same(t, outcomes[0].Reply, "WELL?")
	rig.Same(t, outcomes[1].Error, "exit status 3: fan stopped")

	rig.Contains(t, c.On("1.1.1", "ask", "health", "", "--members", "1.6.1", "--wait", "100ms").Exits(1, "1 of 1"), "not-delivered")
}

func TestCallAndAnswer(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	answer := c.Receive("1.1.1", "answer", "shell", "--", "sh")
	call := func(args ...string) *rig.Process {
		return c.On("1.2.1", append([]string{"call", "--timeout", "1m", "1.1", "shell"}, args...)...)
	}
	rig.Same(t, call(`printf '%s\0%s' $MIDPLANE_FROM $MIDPLANE_REPEAT`).Exits(0), "1.2.1\x000")
	rig.Same(t, call().Input("seq 100000").Exits(0), rig.Numbers(1, 100_000))
	rig.Same(t, call("echo partial; echo broken >&2; false").Exits(1, "exit status 1: broken"), "")
	call("head -c 17000000 /dev/zero").Exits(1, "longer than the largest reply")

	// A plain message is not consumed unhandled.
	c.On("1.2.1", "send", "1.1", "shell").Input("touch " + c.Path("plain")).Exits(0)
	_, err := os.Stat(c.Path("plain"))
	rig.Must(t, err)

	// A request that is interrupted goes to the next listener.
	slow := call(fmt.Sprintf("test $MIDPLANE_REPEAT = 1 && echo again || { touch %s; exec sleep 600; }", c.Path("begun")))
	rig.Eventually(t, "the command to begin", func() bool {
		_, err := os.Stat(c.Path("begun"))
		return err == nil
	})
	answer.Signal(syscall.SIGTERM).Exits(0)
	c.Receive("1.1.1", "answer", "shell", "--", "sh")
	rig.Same(t, slow.Exits(0), "again\n")

	// A pause can use the timeout up before the request is sent, and then there is nobody to name.
	rig.Eventually(t, "a call that times out to name its target", func() bool {
		unheard := c.On("1.2.1", "call", "1.1", "nobody", "hello", "--timeout", "100ms")
		unheard.Exits(1)
		return strings.Contains(unheard.Stderr.String(), "1.1")
	})
}
