package mixed

import (
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/test/internal/rig"
)

// randomMessages returns messages of these sizes, in the length format.
func randomMessages(sizes ...int) string {
	var stream []byte
	for _, size := range sizes {
		message := make([]byte, size)
		rand.Read(message)
		stream = append(binary.BigEndian.AppendUint32(stream, uint32(size)), message...)
	}
	return string(stream)
}

// No card has the memory for two of the largest messages, and each is sent three.
func multicastFromAllToAll(t *testing.T, c *chassis) {
	sizes := []int{0, 1, midplane.MaxMessage, 1400, 1500, 48 << 10, 100_000, 2 << 20, 64}
	input := randomMessages(sizes...)
	var pubs, subs []*rig.Process
	for _, card := range cards {
		subs = append(subs, c.subscribe(others(card), "from "+card, "--format=length", fmt.Sprint("--count=", len(sizes)))...)
	}
	for _, card := range cards {
		pubs = append(pubs, c.publish(card, "from "+card, others(card), "--format=length").Input(input))
	}
	for _, pub := range pubs {
		pub.Exits(0)
	}
	for _, sub := range subs {
		rig.Same(t, sub.Exits(0), input)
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
	pub := c.publish(from, group, lineCards)
	finish := pub.Feed()
	subs[0].Flows()

	c.On(from, "switchover").Exits(0)
	c.AwaitRole(to, "active")
	c.publish(to, group, lineCards).Input("next\n").Exits(0)
	pub.Exits(1, "was not sent")
	finish()

	// All that the old active had taken arrives, and before the new one's.
	_, rest, _ := strings.Cut(pub.Stderr.String(), "the input from message ")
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
	subs, pub := c.subscribe(members, "fib"), c.publish(first, "fib", members)
	pub.Tell(strings.TrimSpace(rig.Numbers(1, heard)))
	for _, sub := range subs {
		sub.AwaitLines(heard)
	}
	c.Do("fault", left, "heal")
	for _, deaf := range members[1:] {
		c.Do("fault", deaf, "block", first)
	}
	pub.Tell(strings.TrimSpace(rig.Numbers(heard+1, last)))
	subs[0].AwaitLines(last)

	c.crash(first, second)
	c.publish(second, "fib", members).Input("next\n").Exits(0)
	for _, sub := range subs {
		sub.AwaitLines(last + 1)
		rig.Same(t, sub.Stdout.String(), rig.Numbers(1, last)+"next\n")
	}
}
