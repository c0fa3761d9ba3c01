package cli

import (
	"encoding/json"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// words leaves out a table's alignment.
func words(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestNames(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	rig.Same(t, c.On("1.1.1", "names", "f", "--json").Exits(0), "[]\n")
	const name, shown = "fan\x1b[2J\u009b\n", `fan\x1b[2J\u009b\n`
	recv := c.Receive("1.2.1", "recv", name)
	c.Receive("1.1.1", "sub", "fib")
	c.AwaitName("1.1.1", name, 1)
	listener := fmt.Sprint(shown, " service 1.2.1 ", recv.PID)
	rig.Same(t, words(c.On("1.1.1", "names", "f").Exits(0)), "NAME KIND ADDR PID "+listener+" fib subscription 1.1.1 -")
	rig.Same(t, words(c.On("1.1.1", "names", "fi").Exits(0)), "NAME KIND ADDR PID fib subscription 1.1.1 -")
	rig.Contains(t, c.On("1.1.1", "names", "--json").Exits(0), `"fan\u001b[2J\u009b\n"`)

	text, lines := c.On("1.1.1", "names", "fan", "--follow"), c.On("1.1.1", "names", "fan", "--follow", "--json")
	await := func(changes int) {
		text.AwaitLines(1 + changes)
		lines.AwaitLines(changes)
	}
	await(1)
	recv.Kill()
	await(2)
	c.Do("kill", "1.1.1")
	c.Do("start", "1.1.1")
	c.Receive("1.2.1", "sub", "fans")
	await(3)
	rig.Same(t, words(text.Signal(syscall.SIGINT).Exits(0)), "CHANGE NAME KIND ADDR PID added "+listener+" removed "+listener+" added fans subscription 1.2.1 -")
	var got string
	for line := range strings.Lines(lines.Signal(syscall.SIGTERM).Exits(0)) {
		var c struct{ Change, Name, Addr string }
		rig.Must(t, json.Unmarshal([]byte(line), &c))
		got += fmt.Sprint(c)
	}
	rig.Same(t, got, fmt.Sprintf("{added %s 1.2.1}{removed %[1]s 1.2.1}{added fans 1.2.1}", name))
}

func TestAnOpenGroupIsWhoeverSubscribes(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1,1.3.1")
	c.On("1.1.1", "pub", "fib").Input("unheard\n").Exits(0)
	rig.Same(t, c.On("1.1.1", "ask", "health", "", "--json", "--timeout=1m").Exits(1, `nobody subscribes to "health"`), "[]\n")

	var subs []*rig.Process
	for _, card := range []string{"1.2.1", "1.3.1"} {
		subs = append(subs, c.Receive(card, "sub", "fib", "--until-end"))
		c.Receive(card, "answer", "--group", "health", "--", "echo", "well")
	}
	c.AwaitName("1.1.1", "health", 2)
	c.On("1.1.1", "pub", "fib").Input(rig.Numbers(1, 1000)).Exits(0)
	for _, sub := range subs {
		rig.Same(t, sub.Exits(0), rig.Numbers(1, 1000))
	}
	rig.Same(t, words(c.On("1.1.1", "ask", "health", "", "--timeout=1m").Exits(0)), "MEMBER OUTCOME DETAIL 1.2.1 reply well 1.3.1 reply well")
}

func TestAnyInstance(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	c.On("1.1.1", "send", "any", "jobs", "--hold-time=100ms").Input("lost\n").Exits(1, "no instance listens")

	// Each instance takes its share and goes, and the connection moves to the other.
	one, other := c.Receive("1.2.1", "recv", "jobs", "--instance", "--count=2"), c.Receive("1.2.1", "recv", "jobs", "--instance", "--count=2")
	c.On("1.2.1", "recv", "jobs").Exits(1, "jobs")
	c.On("1.1.1", "send", "any", "jobs").Input(rig.Numbers(1, 4)).Exits(0)
	a, b := one.Exits(0), other.Exits(0)
	rig.Same(t, min(a, b)+max(a, b), rig.Numbers(1, 4))

	for range 2 {
		c.Receive("1.2.1", "answer", "--instance", "upper", "--", "tr", "a-z", "A-Z")
	}
	rig.Same(t, c.On("1.1.1", "call", "any", "upper", "hello", "--timeout=1m").Exits(0), "HELLO")
}

func TestTheEndOfAStream(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	told, quiet := c.Receive("1.2.1", "sub", "fib", "--ends"), c.Receive("1.2.1", "sub", "fib")
	answer := c.Receive("1.2.1", "answer", "--group", "fib", "--until-end", "--", "true")
	c.On("1.1.1", "pub", "fib", "--members", "1.2.1").Input("one\n").Exits(0)
	answer.Exits(0)
	told.AwaitComplaint("end: the sender at 1.1.1 closed its stream")

	last := c.Receive("1.2.1", "sub", "fib", "--until-end")
	pub := c.On("1.1.1", "pub", "fib", "--members", "1.2.1")
	pub.Tell("two")
	last.AwaitLines(1)
	pub.Kill()
	rig.Same(t, last.Exits(1, "the sender at 1.1.1 died"), "two\n")
	told.AwaitComplaint("end: the sender at 1.1.1 died")
	rig.Same(t, told.Signal(syscall.SIGTERM).Exits(0), "one\ntwo\n")
	quiet.Signal(syscall.SIGTERM).Exits(0)
	rig.Same(t, quiet.Stderr.String(), "")

	c.Receive("1.2.1", "recv", "idle", "--until-end").Signal(syscall.SIGTERM).Exits(1, "interrupted before the end")
}
