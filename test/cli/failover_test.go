package cli

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/test/internal/rig"
)

const pairAndCard = "1.1.1,1.1.2,1.2.1"

// An alarmFlow is a line card sending without end to a service on both mates.
type alarmFlow struct {
	first, second, send *rig.Process
	finish              func() int
}

func startAlarms(c *rig.Lab) alarmFlow {
	c.T.Helper()
	f := alarmFlow{first: c.Receive("1.1.1", "recv", "alarms"), second: c.Receive("1.1.2", "recv", "alarms")}
	f.send = c.On("1.2.1", "send", "1.1", "alarms")
	f.finish = f.send.Feed()
	f.first.Flows()
	return f
}

// end returns how many messages were sent, once all have been consumed.
func (f alarmFlow) end() int {
	last := f.finish()
	f.send.Exits(0)
	f.first.Signal(syscall.SIGTERM).Wait()
	f.second.Signal(syscall.SIGTERM).Exits(0)
	return last
}

func TestSwitchoverFromEitherMate(t *testing.T) {
	for _, from := range []string{"1.1.1", "1.1.2"} {
		t.Run(from, func(t *testing.T) {
			c := newLab(t, pairAndCard)
			before := rig.Report[inspect.Status](c, "1.1.1", "status")
			f := startAlarms(c)
			c.On(from, "switchover").Exits(0)
			f.second.Flows()
			last := f.end()
			rig.Same(t, f.first.Stdout.String()+f.second.Stdout.String(), rig.Numbers(1, last))
			if after := rig.Report[map[string]any](c, "1.1.2", "status"); after["addr"] != "1.1.2" || after["role"] != "active" || after["term"] != float64(before.Term+1) {
				t.Errorf("after a switchover from term %d the mate says %v", before.Term, after)
			}
			c.AwaitRole("1.1.1", "standby")
			c.On("1.2.1", "switchover").Exits(1, "1.2.2")
		})
	}
}

func TestStoppingAnActiveHandsOverFirst(t *testing.T) {
	c := newLab(t, pairAndCard)
	f := startAlarms(c)
	c.Do("stop", "1.1.1")
	rig.Contains(t, c.Log("1.1.1"), "handed the active role over")
	f.second.Flows()
	last := f.end()
	rig.Same(t, f.first.Stdout.String()+f.second.Stdout.String(), rig.Numbers(1, last))
}

func TestTakeover(t *testing.T) {
	for name, fail := range map[string]func(*rig.Lab){
		"crash":     func(c *rig.Lab) { c.Do("kill", "1.1.1") },
		"cable cut": func(c *rig.Lab) { c.Do("fault", "1.1.1", "cut") },
		"by order":  func(c *rig.Lab) { c.On("1.1.2", "role", "active").Exits(0) },
	} {
		t.Run(name, func(t *testing.T) {
			c := newLab(t, pairAndCard)
			f := startAlarms(c)
			fail(c)
			f.second.Flows()
			last := f.end()
			overlapsOnly(t, f.first.Stdout.String(), f.second, last)
			rig.Contains(t, c.On("1.1.2", "events").Exits(0), "active in term")
		})
	}
}

// overlapsOnly checks that a successor goes on from no later than where the
// earlier output ended, and that it says so if it repeats anything.
func overlapsOnly(t *testing.T, earlier string, successor *rig.Process, last int) {
	t.Helper()
	had := strings.Count(earlier, "\n")
	rig.Same(t, earlier, rig.Numbers(1, had))
	later := successor.Stdout.String()
	from := last - strings.Count(later, "\n") + 1
	rig.Same(t, later, rig.Numbers(from, last))
	if from > had+1 {
		t.Errorf("messages %d to %d are lost", had+1, from-1)
	} else if from <= had {
		rig.Contains(t, successor.Stderr.String(), "messages "+strconv.Itoa(from)+" to")
	}
}

func TestLosingEitherPlane(t *testing.T) {
	c := newLab(t, pairAndCard, "--planes", "2")
	term := rig.Report[inspect.Status](c, "1.1.1", "status").Term
	f := startAlarms(c)
	for _, plane := range []string{"0", "1"} {
		for _, fault := range []string{"cut", "silence"} {
			c.Do("fault", "1.1.1", fault, "--plane", plane)
			f.first.Flows()
			c.Do("fault", "1.1.1", "heal")
			rig.Eventually(t, "both carriers", func() bool {
				planes := rig.Report[inspect.Status](c, "1.1.1", "status").Planes
				return planes[0].Carrier && planes[1].Carrier
			})
		}
	}
	last := f.end()
	rig.Same(t, f.first.Stdout.String(), rig.Numbers(1, last))
	if now := rig.Report[inspect.Status](c, "1.1.1", "status"); now.Term != term || now.Role.String() != "active" {
		t.Errorf("1.1.1 was active in term %d, and is %v in term %d", term, now.Role, now.Term)
	}
	if events := c.On("1.2.1", "events").Exits(0); strings.Contains(events, "link-down") {
		t.Errorf("a link broke:\n%s", events)
	}
}

func TestKeyChange(t *testing.T) {
	c := newLab(t, pairAndCard)
	rig.Start(t, "keygen", c.Path("new.key")).Exits(0)
	f := startAlarms(c)
	keys := "'chassis.key'"
	for step, next := range []string{`["chassis.key", "new.key"]`, `["new.key", "chassis.key"]`, `"new.key"`} {
		for card := range strings.SplitSeq(pairAndCard, ",") {
			text, err := os.ReadFile(c.Path(card + ".toml"))
			rig.Must(t, err)
			rig.Contains(t, string(text), keys)
			rig.Must(t, os.WriteFile(c.Path(card+".toml"), []byte(strings.Replace(string(text), keys, next, 1)), 0o600))
			c.Do("reload", card)
			rig.Eventually(t, "the reload", func() bool { return strings.Count(c.Log(card), "keys reloaded") == step+1 })
			f.first.Flows()
		}
		keys = next
	}

	// A reload that fails changes nothing.
	rig.Must(t, os.Chmod(c.Path("new.key"), 0o644))
	c.Do("reload", "1.1.1")
	rig.Eventually(t, "the refusal", func() bool { return strings.Contains(c.Log("1.1.1"), "chmod 600") })
	f.first.Flows()
	last := f.end()
	rig.Same(t, f.first.Stdout.String(), rig.Numbers(1, last))

	// The old key is no longer the chassis's.
	c.Do("stop", "1.1.2")
	rig.Contains(t, examine(c, "1.1.2", "--key", c.Path("chassis.key")).Exits(1), "another key is in use")
}

func TestReceiverOutlivesItsDaemon(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	recv := c.Receive("1.1.1", "recv", "alarms")
	send := c.On("1.2.1", "send", "1.1", "alarms")
	finish := send.Feed()
	recv.Flows()
	c.Do("kill", "1.1.1")
	c.Do("start", "1.1.1") // over the socket that the crash left behind
	recv.Flows()
	last := finish()
	send.Exits(0)
	recv.AwaitComplaint("daemon-back")

	highest, repeats := 0, false
	for line := range strings.Lines(recv.Signal(syscall.SIGTERM).Exits(0)) {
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
		rig.Contains(t, recv.Stderr.String(), "may be repeats")
	}
}

func TestSendersOutliveTheirDaemon(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1", "--", "--link-tolerance=20s")
	type flow struct {
		from, to *rig.Process
		finish   func() int
	}
	var flows []flow
	for receive, send := range map[string]string{"recv a": "send 1.1 a", "recv b": "send any b", "sub c": "pub c --members 1.1.1", "sub d": "pub d"} {
		f := flow{to: c.Receive("1.1.1", strings.Fields(receive+" --until-end")...)}
		c.AwaitName("1.2.1", strings.Fields(receive)[1], 1)
		f.from = c.On("1.2.1", strings.Fields(send)...)
		f.finish = f.from.Feed()
		f.to.AwaitLines(1)
		flows = append(flows, f)
	}
	for _, end := range []string{"kill", "stop"} {
		c.Do(end, "1.2.1")
		c.Do("start", "1.2.1")
		for _, f := range flows {
			f.to.Flows()
		}
	}
	for _, f := range flows {
		last := f.finish()
		f.from.Exits(0)
		rig.Same(t, f.to.Exits(0), rig.Numbers(1, last))
		rig.Same(t, f.to.Stderr.String(), "")
	}
}

func TestASenderWhoseDaemonStaysAwayNamesWhatIsInDoubt(t *testing.T) {
	c := newLab(t, "1.1.1")
	send := c.On("1.1.1", "send", "1.2", "nobody").Input("held\n")
	send.AwaitComplaint("waiting:")
	c.Do("kill", "1.1.1")
	send.Signal(syscall.SIGINT).Exits(1, "message 1", "daemon is away")
}

func TestOnlyWhatIsSentAsTheProcessorOutlastsASwitchover(t *testing.T) {
	c := newLab(t, pairAndCard)
	log, other := c.Receive("1.2.1", "recv", "log", "--until-end"), c.Receive("1.2.1", "recv", "other")
	forwarder, active := c.On("1.1.1", "send", "1.2", "log", "--as-processor"), c.On("1.1.1", "send", "1.2", "other")
	finish := forwarder.Feed()
	defer active.Feed()()
	log.AwaitLines(1)
	other.AwaitLines(1)
	c.On("1.1.1", "switchover").Exits(0)
	active.Exits(1, "was not sent")
	log.Flows()
	last := finish()
	forwarder.Exits(0)
	rig.Same(t, log.Exits(0), rig.Numbers(1, last))
}
