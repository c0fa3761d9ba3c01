package mixed

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// randomMessages returns messages of these sizes, in the length format.
func randomMessages(sizes ...int) (stream []byte) {
	for _, size := range sizes {
		stream = append(binary.BigEndian.AppendUint32(stream, uint32(size)), make([]byte, size)...)
		rand.Read(stream[len(stream)-size:])
	}
	return stream
}

// No card has the memory for two of the largest messages, and each is sent three.
// They go from file to file, since under the race detector a pipe is the bottleneck.
func multicastFromAllToAll(t *testing.T, c *chassis) {
	sizes := []int{0, 1, midplane.MaxMessage, 1400, 1500, 48 << 10, 100_000, 2 << 20, 64}
	dir := t.TempDir()
	input := filepath.Join(dir, "input")
	rig.Must(t, os.WriteFile(input, randomMessages(sizes...), 0o600))
	var processes []*rig.Process
	var outputs []string
	start := func(card, redirection, file string, args ...string) {
		shell := []string{"sh", "-c", `exec "$@" --format=length ` + redirection + `"$0"`, file, c.Programs[card]}
		processes = append(processes, c.Exec(card, append(shell, args...)...))
	}
	for _, card := range cards {
		for _, member := range others(card) {
			output := filepath.Join(dir, card+" to "+member)
			start(member, ">", output, "sub", card, fmt.Sprint("--count=", len(sizes)))
			outputs = append(outputs, output)
		}
	}
	for _, card := range cards {
		start(card, "<", input, pub(card, others(card))...)
	}
	for _, p := range processes {
		p.Exits(0)
	}
	for _, output := range outputs {
		rig.Run(t, "cmp", input, output)
	}
	for _, card := range cards {
		if rig.Report[inspect.Status](c.Lab, card, "status").Counters["repairs"] == 0 {
			t.Errorf("%s has repaired no loss", card)
		}
	}
}

func callFromAllToAll(t *testing.T, c *chassis) {
	request := strings.Repeat("abc", 100_000)
	for _, card := range cards {
		c.Receive(card, "answer", "upper", "--", "tr", "a-z", "A-Z")
		c.Receive(card, "answer", "--group", "health", "--", "sh", "-c", `read wanted; test $wanted != `+card+` && echo $MIDPLANE_FROM`)
	}
	for _, card := range cards {
		members := others(card)
		for _, to := range members {
			rig.Same(t, c.On(card, "call", to, "upper", "--timeout=1m").Input(request).Exits(0), strings.ToUpper(request))
		}
		// The member that the request names answers with an error.
		outcomes := c.On(card, "ask", "health", members[0], "--members", strings.Join(members, ","), "--wait=1m", "--timeout=1m", "--json").Exits(1, "1 of 3")
		rig.Contains(t, outcomes, `"exit status 1"`)
		if replies := strings.Count(outcomes, `"reply": "`+card+`\n"`); replies != 2 {
			t.Errorf("%s has %d replies, want 2:\n%s", card, replies, outcomes)
		}
	}
}

// Each mate both gives the role and takes it.
func switchThereAndBack(t *testing.T, c *chassis) {
	switchOver(t, c, first, second)
	switchOver(t, c, second, first)
}

// switchOver has both line cards send to the pair throughout, and each active publish to them.
func switchOver(t *testing.T, c *chassis, from, to string) {
	type connection struct {
		before, after, send *rig.Process
		finish              func() int
	}
	lineCards, group := []string{left, right}, "after "+from
	var connections []connection
	for _, card := range lineCards {
		service := card + " to " + from
		k := connection{before: c.Receive(from, "recv", service), after: c.Receive(to, "recv", service), send: c.On(card, "send", "1.1", service)}
		k.finish = k.send.Feed()
		k.before.Flows()
		connections = append(connections, k)
	}
	subs := c.subscribe(lineCards, group)
	publisher := c.publish(from, group, lineCards)
	finish := publisher.Feed()
	subs[0].Flows()

	c.On(from, "switchover").Exits(0)
	c.AwaitRole(to, "active")
	c.publish(to, group, lineCards).Input("next\n").Exits(0)
	publisher.Exits(1, "was not sent")
	finish()

	// All that the old active had taken arrives, and before the new one's.
	_, rest, _ := strings.Cut(publisher.Stderr.String(), "the input from message ")
	unsent, err := strconv.Atoi(strings.Fields(rest)[0])
	rig.Must(t, err)
	for _, sub := range subs {
		sub.AwaitLines(unsent)
		rig.Same(t, sub.Stdout.String(), rig.Numbers(1, unsent-1)+"next\n")
	}
	for _, k := range connections {
		k.after.Flows()
		last := k.finish()
		k.send.Exits(0)
		rig.Eventually(t, "the last message", func() bool { return strings.HasSuffix(k.after.Stdout.String(), rig.Numbers(last, last)) })
		rig.Same(t, k.before.Stdout.String()+k.after.Stdout.String(), rig.Numbers(1, last))
	}
}

// Only one member hears the active's last messages, and the others must get them from it.
func killAPublishingActive(t *testing.T, c *chassis) {
	const heard, last = 20_000, 20_500
	members := []string{left, second, right}
	subs, publisher := c.subscribe(members, "fib"), c.publish(first, "fib", members)
	publisher.Tell(strings.TrimSpace(rig.Numbers(1, heard)))
	for _, sub := range subs {
		sub.AwaitLines(heard)
	}
	c.Do("fault", left, "heal")
	for _, deaf := range members[1:] {
		c.Do("fault", deaf, "block", first)
	}
	publisher.Tell(strings.TrimSpace(rig.Numbers(heard+1, last)))
	subs[0].AwaitLines(last)

	c.crash(first, second)
	c.publish(second, "fib", members).Input("next\n").Exits(0)
	for _, sub := range subs {
		sub.AwaitLines(last + 1)
		rig.Same(t, sub.Stdout.String(), rig.Numbers(1, last)+"next\n")
	}
}
