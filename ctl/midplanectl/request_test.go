package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/ctl/internal/request"
)

func TestAskHasAnOutcomeForEachMember(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1,1.3.1,1.4.1,1.5.1")
	c.receive("1.2.1", "answer", "--group", "health", "--", "tr", "a-z", "A-Z")
	c.receive("1.3.1", "answer", "--group", "health", "--", "sh", "-c", "echo fan stopped >&2; exit 3")
	c.receive("1.4.1", "answer", "--group", "health", "--", "sleep", "600").signal(syscall.SIGSTOP)

	contains(t, c.on("1.1.1", "ask", "health", "--members", "1.2", "--wait", "1m").input("well?\n").exits(0), "1.2.1", "reply", "WELL?\n")
	contains(t, c.on("1.1.1", "ask", "health", "", "--members", "1.2.1", "--wait", "1m", "--timeout", "1m", "--json").exits(0), `"reply": ""`)

	var outcomes []request.Outcome
	ask := c.on("1.1.1", "ask", "health", "well?", "--members", "1.2.1,1.3.1,1.4.1,1.5.1,1.6.1,1.7", "--json", "--wait", "3s", "--timeout", "5s")
	must(t, json.Unmarshal([]byte(ask.exits(1, "6 of 7 members")), &outcomes))
	var got string
	for _, o := range outcomes {
		got += fmt.Sprint(o.Addr, " ", o.Kind, "; ")
	}
	same(t, got, "1.2.1 reply; 1.3.1 error; 1.4.1 unknown; 1.5.1 not-delivered; 1.6.1 not-delivered; 1.7.1 not-delivered; 1.7.2 not-delivered; ")
	same(t, *outcomes[0].Reply, "WELL?")
	same(t, outcomes[1].Error, "exit status 3: fan stopped")

	contains(t, c.on("1.1.1", "ask", "health", "", "--members", "1.6.1", "--wait", "100ms").exits(1, "1 of 1"), "not-delivered")
}

func TestCallAndAnswer(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")
	answer := c.receive("1.1.1", "answer", "shell", "--", "sh")
	call := func(args ...string) *process {
		return c.on("1.2.1", append([]string{"call", "--timeout", "1m", "1.1", "shell"}, args...)...)
	}
	same(t, call(`printf '%s\0%s' $MIDPLANE_FROM $MIDPLANE_REPEAT`).exits(0), "1.2.1\x000")
	same(t, call().input("seq 100000").exits(0), numbers(1, 100_000))
	same(t, call("echo partial; echo broken >&2; false").exits(1, "exit status 1: broken"), "")
	call("head -c 17000000 /dev/zero").exits(1, "longer than the largest reply")

	// A plain message is not consumed unhandled.
	c.on("1.2.1", "send", "1.1", "shell").input("touch " + c.path("plain")).exits(0)
	_, err := os.Stat(c.path("plain"))
	must(t, err)

	// A request that is interrupted goes to the next listener.
	slow := call(fmt.Sprintf("test $MIDPLANE_REPEAT = 1 && echo again || { touch %s; exec sleep 600; }", c.path("begun")))
	eventually(t, "the command to begin", func() bool {
		_, err := os.Stat(c.path("begun"))
		return err == nil
	})
	answer.signal(syscall.SIGTERM).exits(0)
	c.receive("1.1.1", "answer", "shell", "--", "sh")
	same(t, slow.exits(0), "again\n")

	// A pause can use the timeout up before the request is sent, and then there is nobody to name.
	eventually(t, "a call that times out to name its target", func() bool {
		unheard := c.on("1.2.1", "call", "1.1", "nobody", "hello", "--timeout", "100ms")
		unheard.exits(1)
		return strings.Contains(unheard.stderr.String(), "1.1")
	})
}
