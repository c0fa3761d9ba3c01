package main

import (
	"crypto/rand"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/ctl/internal/pipe"
	"github.com/midplane-net/midplane/inspect"
)

func TestMulticastThroughLoss(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1,1.3.1")
	c.lab("fault", "1.2.1", "loss", "5%")
	const count = 100_000
	input := numbers(1, count)
	pub := c.on("1.1.1", "pub", "fib", "--members", "1.2.1,1.3.1").input(input)
	subs := []*process{c.on("1.2.1", "sub", "fib", "--count", strconv.Itoa(count)), c.on("1.3.1", "sub", "fib", "--count", strconv.Itoa(count))}
	same(t, pub.exits(0), "")
	for _, sub := range subs {
		same(t, sub.exits(0), input)
	}
}

func TestPubGoesOnWithoutAMemberAndFails(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1,1.3.1")
	stays, leaves := c.receive("1.2.1", "sub", "fib"), c.receive("1.3.1", "sub", "fib", "--count", "10")
	c.on("1.1.1", "pub", "fib", "--members", "1.2.1,1.3.1").input(numbers(1, 50_000)).exits(1, "1.3.1 may have missed messages 11 to")
	same(t, leaves.exits(0), numbers(1, 10))
	same(t, stays.signal(syscall.SIGTERM).exits(0), numbers(1, 50_000))
}

func TestAGapFailsAReceiverUnlessItOnlyJoinedLate(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")
	early := c.receive("1.2.1", "sub", "fib")
	finish := feed(c.on("1.1.1", "pub", "fib", "--members", "1.2.1"))
	early.awaitLines(1)
	c.on("1.2.1", "sub", "fib", "--count", "1").exits(0, "gap: missed message")
	c.lab("kill", "1.2.1")
	c.lab("start", "1.2.1")
	early.awaitComplaint("gap:")
	early.flows()
	early.signal(syscall.SIGTERM).exits(1, "incomplete")
	finish()

	send := c.on("1.1.1", "send", "1.2", "alarms", "--hold-time", "100ms")
	finish = feed(send)
	eventually(t, "the hold time to end", func() bool {
		return slices.ContainsFunc(report[[]inspect.Stream](c, "1.1.1", "streams"), func(s inspect.Stream) bool {
			return s.Name == "alarms" && len(s.Members) > 0 && s.Members[0].LostFirst != 0
		})
	})
	c.on("1.2.1", "recv", "alarms", "--count", "1").exits(1, "gap:", "incomplete")
	finish()
}

func TestUnicast(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")

	// A lone line leaves at once, and a count takes no more than it prints.
	send := c.on("1.2.1", "send", "1.1", "alarms")
	_, err := send.stdin.Write([]byte("alone\n"))
	must(t, err)
	same(t, c.on("1.1.1", "recv", "alarms", "--count", "1").exits(0), "alone\n")
	send.input("one\r\n\nthree\nno newline")
	same(t, c.on("1.1.1", "recv", "alarms", "--count", "2").exits(0), "one\n\n")
	same(t, c.on("1.1.1", "recv", "alarms", "--count", "2").exits(0), "three\nno newline\n")
	send.exits(0)

	// What could not be written out goes to the next receiver.
	send = c.on("1.2.1", "send", "1.1", "alarms").input("kept\n")
	start(t, "lab", "--dir", c.dir, "exec", "1.1.1", "sh", "-c", binary+" recv alarms >/dev/full").exits(1, "no space")
	same(t, c.on("1.1.1", "recv", "alarms", "--count", "1").exits(0), "kept\n")
	send.exits(0)

	recv := c.receive("1.1.1", "recv", "lossy", "--count", "1")
	c.on("1.2.1", "send", "1.1", "lossy", "--datagram").input("brief\n").exits(0)
	same(t, recv.exits(0), "brief\n")
	c.on("1.2.1", "send", "1.1", "lossy", "--datagram").input(strings.Repeat("x", 2000)).exits(1, "message 1 of the input")

	c.on("1.2.1", "send", "1.1", "nobody", "--hold-time", "100ms").input("lost\n").exits(1, "may have missed message 1")
	contains(t, c.on("1.2.1", "ping", "1.1", "--count", "2", "--interval", "0", "--timeout", "30s").exits(0), "1.1.1: ping 2", "2 answered")
}

func TestAMessageOfSeveralLinesIsPrintedAsOne(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")
	var input []byte
	for _, message := range []string{`"C:\new"`, "ended\n", "two\nlines", "last"} {
		input, _ = pipe.Length.Append(input, []byte(message))
	}
	send := c.on("1.2.1", "send", "1.1", "alarms", "--format", "length").input(string(input))
	same(t, c.on("1.1.1", "recv", "alarms", "--count", "2").exits(0), `"C:\new"`+"\nended\n")
	same(t, c.on("1.1.1", "recv", "alarms", "--count", "2").exits(1, "message 3 from 1.2.1", "--format length"), `"two\nlines"`+"\nlast\n")
	send.exits(0)
}

func TestWholeFilesOverJumboFramesOnAVLAN(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1", "--mtu", "9000", "--", "--vlan", "100")
	image := make([]byte, 3<<20)
	rand.Read(image)
	must(t, os.WriteFile(c.path("image"), image, 0o600))

	capture := c.on("1.1.1", "capture", "--key", c.path("chassis.key"))
	eventually(t, "a hello", func() bool { return strings.Contains(capture.stdout.String(), " hello ") })
	recv := c.on("1.1.1", "recv", "images", "--count", "1", "--dir", c.path("received"))
	c.on("1.2.1", "send", "1.1", "images", "--file", c.path("image")).exits(0)
	got, err := os.ReadFile(strings.TrimSpace(recv.exits(0)))
	must(t, err)
	same(t, string(got), string(image))
	eventually(t, "a tagged jumbo frame", func() bool {
		return strings.Contains(capture.stdout.String(), "out vlan 100") && strings.Contains(capture.stdout.String(), ", 9000 bytes")
	})
	capture.signal(syscall.SIGINT).exits(0)

	sub := c.receive("1.1.1", "sub", "bytes", "--format", "raw")
	c.on("1.2.1", "pub", "bytes", "--members", "1.1", "--format", "raw").input(string(image)).exits(0)
	same(t, sub.signal(syscall.SIGINT).exits(0), string(image))
}

func TestFindingAndClearingAStall(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")
	const name, shown = "fib\x1b[2J\n", `fib\x1b[2J\n`
	healthy, stuck := c.receive("1.2.1", "sub", name), c.receive("1.2.1", "sub", name)
	pub := c.on("1.1.1", "pub", name, "--members", "1.2.1", "--stall-time", "1h")
	finish := feed(pub)
	stuck.flows()
	stuck.signal(syscall.SIGSTOP)

	pid := strconv.Itoa(stuck.cmd.Process.Pid)
	eventually(t, "the sender to name the process", func() bool {
		return strings.Contains(c.on("1.1.1", "streams").exits(0), "BLOCKED: 1.2.1: process "+pid+" has not consumed")
	})
	for _, view := range [][]string{{"streams"}, {"clients"}, {"top", "--count", "1"}} {
		contains(t, c.on("1.2.1", view...).exits(0), shown, pid)
	}
	if streams := report[[]inspect.Stream](c, "1.2.1", "streams"); len(streams) != 1 || len(streams[0].Members) != 2 {
		t.Errorf("want one stream with two subscribers, got %+v", streams)
	}

	c.on("1.2.1", "evict", pid).exits(0)
	last := finish()
	pub.exits(1, "1.2.1 may have missed")
	healthy.awaitLines(last)
	same(t, healthy.signal(syscall.SIGINT).exits(0), numbers(1, last))
	stuck.signal(syscall.SIGCONT).exits(1, "disconnected")
}

func TestCaptureAndDecode(t *testing.T) {
	c := newChassis(t, "1.1.1,1.2.1")
	file, key := c.path("frames.pcapng"), c.path("chassis.key")
	capture := c.on("1.2.1", "capture", "--write", file)
	decoded := func(args ...string) string {
		p := start(t, append([]string{"decode", file}, args...)...)
		p.wait() // the file may still be growing
		return p.stdout.String()
	}
	eventually(t, "a hello", func() bool { return strings.Contains(decoded(), "out  1.2.1") })
	c.receive("1.1.1", "recv", "alarms")
	c.on("1.2.1", "send", "1.1", "alarms").input("fan 3 stopped\n").exits(0)
	eventually(t, "the message", func() bool { return strings.Contains(decoded("--key", key), `"fan 3 stopped"`) })
	capture.signal(syscall.SIGINT).exits(0, "frames captured")

	sealed := start(t, "decode", file).exits(0)
	contains(t, sealed, "eth0 in", "eth0 out", `name="alarms"`)
	if strings.Contains(sealed, "fan 3") {
		t.Error("the message is readable without the key")
	}
}
