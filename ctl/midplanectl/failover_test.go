package main

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/inspect"
)

const pairAndCard = "1.1.1,1.1.2,1.2.1"

// An alarmFlow is a line card sending without end to a service on both mates.
type alarmFlow struct {
	first, second, send *process
	finish              func() int
}

func startAlarms(c *chassis) alarmFlow {
	c.t.Helper()
	f := alarmFlow{first: c.receive("1.1.1", "recv", "alarms"), second: c.receive("1.1.2", "recv", "alarms")}
	f.send = c.on("1.2.1", "send", "1.1", "alarms")
	f.finish = feed(f.send)
	f.first.flows()
	return f
}

// end returns how many messages were sent, once all have been consumed.
func (f alarmFlow) end() int {
	f.send.t.Helper()
	last := f.finish()
	f.send.exits(0)
	f.first.signal(syscall.SIGTERM).wait()
	f.second.signal(syscall.SIGTERM).exits(0)
	return last
}

func TestSwitchoverFromEitherMate(t *testing.T) {
	for _, from := range []string{"1.1.1", "1.1.2"} {
		t.Run(from, func(t *testing.T) {
			c := newChassis(t, pairAndCard)
			before := report[inspect.Status](c, "1.1.1", "status")
			f := startAlarms(c)
			c.on(from, "switchover").exits(0)
			f.second.flows()
			last := f.end()
			same(t, f.first.stdout.String()+f.second.stdout.String(), numbers(1, last))
			if after := report[map[string]any](c, "1.1.2", "status"); after["addr"] != "1.1.2" || after["role"] != "active" || after["term"] != float64(before.Term+1) {
				t.Errorf("after a switchover from term %d the mate says %v", before.Term, after)
			}
			c.awaitRole("1.1.1", "standby")
			c.on("1.2.1", "switchover").exits(1, "1.2.2")
		})
	}
}

func TestStoppingAnActiveHandsOverFirst(t *testing.T) {
	c := newChassis(t, pairAndCard)
	f := startAlarms(c)
	c.lab("stop", "1.1.1")
	contains(t, c.log("1.1.1"), "handed the active role over")
	f.second.flows()
	last := f.end()
	same(t, f.first.stdout.String()+f.second.stdout.String(), numbers(1, last))
}

func TestTakeover(t *testing.T) {
	for name, fail := range map[string]func(*chassis){
		"crash":     func(c *chassis) { c.lab("kill", "1.1.1") },
		"cable cut": func(c *chassis) { c.lab("fault", "1.1.1", "cut") },
		"by order":  func(c *chassis) { c.on("1.1.2", "role", "active").exits(0) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newChassis(t, pairAndCard)
			f := startAlarms(c)
			fail(c)
			f.second.flows()
			last := f.end()
			overlapsOnly(t, f.first.stdout.String(), f.second, last)
			contains(t, c.on("1.1.2", "events").exits(0), "active in term")
		})
	}
}

// overlapsOnly checks that a successor goes on from no later than where the
// earlier output ended, and that it says so if it repeats anything.
func overlapsOnly(t *testing.T, earlier string, successor *process, last int) {
	t.Helper()
	had := strings.Count(earlier, "\n")
	same(t, earlier, numbers(1, had))
	later := successor.stdout.String()
	from := last - strings.Count(later, "\n") + 1
	same(t, later, numbers(from, last))
	if from > had+1 {
		t.Errorf("messages %d to %d are lost", had+1, from-1)
	} else if from <= had {
		contains(t, successor.stderr.String(), "messages "+strconv.Itoa(from)+" to")
	}
}

func TestLosingEitherPlane(t *testing.T) {
	c := newChassis(t, pairAndCard, "--planes", "2")
	term := report[inspect.Status](c, "1.1.1", "status").Term
	f := startAlarms(c)
	for _, plane := range []string{"0", "1"} {
		for _, fault := range []string{"cut", "silence"} {
			c.lab("fault", "1.1.1", fault, "--plane", plane)
			f.first.flows()
			c.lab("fault", "1.1.1", "heal")
			eventually(t, "both carriers", func() bool {
				planes := report[inspect.Status](c, "1.1.1", "status").Planes
				return planes[0].Carrier && planes[1].Carrier
			})
		}
	}
	last := f.end()
	same(t, f.first.stdout.String(), numbers(1, last))
	if now := report[inspect.Status](c, "1.1.1", "status"); now.Term != term || now.Role.String() != "active" {
		t.Errorf("1.1.1 was active in term %d, and is %v in term %d", term, now.Role, now.Term)
	}
	if events := c.on("1.2.1", "events").exits(0); strings.Contains(events, "link-down") {
		t.Errorf("a link broke:\n%s", events)
	}
}

func TestKeyChange(t *testing.T) {
	c := newChassis(t, pairAndCard)
	start(t, "keygen", c.path("new.key")).exits(0)
	f := startAlarms(c)
	keys := "'chassis.key'"
	for step, next := range []string{`["chassis.key", "new.key"]`, `["new.key", "chassis.key"]`, `"new.key"`} {
		for card := range strings.SplitSeq(pairAndCard, ",") {
			text, err := os.ReadFile(c.path(card + ".toml"))
			must(t, err)
			contains(t, string(text), keys)
			must(t, os.WriteFile(c.path(card+".toml"), []byte(strings.Replace(string(text), keys, next, 1)), 0o600))
			c.lab("reload", card)
			eventually(t, "the reload", func() bool { return strings.Count(c.log(card), "keys reloaded") == step+1 })
			f.first.flows()
		}
		keys = next
	}

	// A reload that fails changes nothing.
	must(t, os.Chmod(c.path("new.key"), 0o644))
	c.lab("reload", "1.1.1")
	eventually(t, "the refusal", func() bool { return strings.Contains(c.log("1.1.1"), "chmod 600") })
	f.first.flows()
	last := f.end()
	same(t, f.first.stdout.String(), numbers(1, last))

	// The old key is no longer the chassis's.
	c.lab("stop", "1.1.2")
	contains(t, c.examine("1.1.2", "--key", c.path("chassis.key")).exits(1), "another key is in use")
}

func TestReceiverOutlivesItsDaemon(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")
	recv := c.receive("1.1.1", "recv", "alarms")
	send := c.on("1.2.1", "send", "1.1", "alarms")
	finish := feed(send)
	recv.flows()
	c.lab("kill", "1.1.1")
	c.lab("start", "1.1.1") // over the socket that the crash left behind
	recv.flows()
	last := finish()
	send.exits(0)
	recv.awaitComplaint("daemon-back")

	highest, repeats := 0, false
	for line := range strings.Lines(recv.signal(syscall.SIGTERM).exits(0)) {
		n, err := strconv.Atoi(strings.TrimSpace(line))
		if err != nil || n > highest+1 {
			t.Fatalf("%q follows %d", line, highest)
		}
		highest, repeats = max(highest, n), repeats || n <= highest
	}
	if highest != last {
		t.Errorf("the last message is %d, want %d", highest, last)
	}
	if repeats {
		contains(t, recv.stderr.String(), "may be repeats")
	}
}

func TestSenderIsToldWhatItsDaemonsCrashCost(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")
	send := c.on("1.2.1", "send", "1.1", "nobody").input("held\n")
	send.awaitComplaint("waiting:")
	c.lab("kill", "1.2.1")
	c.lab("start", "1.2.1")
	send.exits(1, "message 1")
}
