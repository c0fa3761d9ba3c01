package cli

import (
	"crypto/rand"
	"encoding/binary"
	"os"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/test/internal/rig"
)

func TestMulticastThroughLoss(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1,1.3.1")
	c.Do("fault", "1.2.1", "loss", "5%")
	const count = 100_000
	input := rig.Numbers(1, count)
	pub := c.On("1.1.1", "pub", "fib", "--members", "1.2.1,1.3.1").Input(input)
	subs := []*rig.Process{c.On("1.2.1", "sub", "fib", "--count", strconv.Itoa(count)), c.On("1.3.1", "sub", "fib", "--count", strconv.Itoa(count))}
	rig.Same(t, pub.Exits(0), "")
	for _, sub := range subs {
		rig.Same(t, sub.Exits(0), input)
	}
}

func TestPubGoesOnWithoutAMemberAndFails(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1,1.3.1")
	stays, leaves := c.Receive("1.2.1", "sub", "fib"), c.Receive("1.3.1", "sub", "fib", "--count", "10")
	c.On("1.1.1", "pub", "fib", "--members", "1.2.1,1.3.1").Input(rig.Numbers(1, 50_000)).Exits(1, "1.3.1 may have missed messages 11 to")
	rig.Same(t, leaves.Exits(0), rig.Numbers(1, 10))
	rig.Same(t, stays.Signal(syscall.SIGTERM).Exits(0), rig.Numbers(1, 50_000))
}

func TestAGapFailsAReceiverUnlessItOnlyJoinedLate(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	early := c.Receive("1.2.1", "sub", "fib")
	pub := c.On("1.1.1", "pub", "fib", "--members", "1.2.1")
	finish := pub.Feed()
	early.AwaitLines(1)
	c.On("1.2.1", "sub", "fib", "--count", "1").Exits(0, "gap: missed message")
	c.Do("kill", "1.2.1")
	pub.AwaitComplaint("going on without 1.2.1")
	c.Do("start", "1.2.1")
	early.AwaitComplaint("gap:")
	early.Flows()
	early.Signal(syscall.SIGTERM).Exits(1, "incomplete")
	finish()

	send := c.On("1.1.1", "send", "1.2", "alarms", "--hold-time", "100ms")
	finish = send.Feed()
	rig.Eventually(t, "the hold time to end", func() bool {
		return slices.ContainsFunc(rig.Report[[]inspect.Stream](c, "1.1.1", "streams"), func(s inspect.Stream) bool {
			return s.Name == "alarms" && len(s.Members) > 0 && s.Members[0].LostFirst != 0
		})
	})
	c.On("1.2.1", "recv", "alarms", "--count", "1").Exits(1, "gap:", "incomplete")
	finish()
}

func TestUnicast(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")

	// A lone line leaves at once, and a count takes no more than it prints.
	send := c.On("1.2.1", "send", "1.1", "alarms")
	_, err := send.Stdin.Write([]byte("alone\n"))
	rig.Must(t, err)
	rig.Same(t, c.On("1.1.1", "recv", "alarms", "--count", "1").Exits(0), "alone\n")
	send.Input("one\r\n\nthree\nno newline")
	rig.Same(t, c.On("1.1.1", "recv", "alarms", "--count", "2").Exits(0), "one\n\n")
	rig.Same(t, c.On("1.1.1", "recv", "alarms", "--count", "2").Exits(0), "three\nno newline\n")
	send.Exits(0)

	// What could not be written out goes to the next receiver.
	send = c.On("1.2.1", "send", "1.1", "alarms").Input("kept\n")
	c.Exec("1.1.1", "sh", "-c", rig.Midplanectl(t)+" recv alarms >/dev/full").Exits(1, "no space")
	rig.Same(t, c.On("1.1.1", "recv", "alarms", "--count", "1").Exits(0), "kept\n")
	send.Exits(0)

	recv := c.Receive("1.1.1", "recv", "lossy", "--count", "1")
	c.On("1.2.1", "send", "1.1", "lossy", "--datagram").Input("brief\n").Exits(0)
	rig.Same(t, recv.Exits(0), "brief\n")
	c.On("1.2.1", "send", "1.1", "lossy", "--datagram").Input(strings.Repeat("x", 2000)).Exits(1, "message 1 of the input")

	c.On("1.2.1", "send", "1.1", "nobody", "--hold-time", "100ms").Input("lost\n").Exits(1, "may have missed message 1")
	rig.Contains(t, c.On("1.2.1", "ping", "1.1", "--count", "2", "--interval", "0", "--timeout", "30s").Exits(0), "1.1.1: ping 2", "2 answered")
}

func TestAMessageOfSeveralLinesIsPrintedAsOne(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	var input []byte
	for _, message := range []string{`"C:\new"`, "ended\n", "two\nlines", "last"} {
		input = append(binary.BigEndian.AppendUint32(input, uint32(len(message))), message...)
	}
	send := c.On("1.2.1", "send", "1.1", "alarms", "--format", "length").Input(string(input))
	rig.Same(t, c.On("1.1.1", "recv", "alarms", "--count", "2").Exits(0), `"C:\new"`+"\nended\n")
	rig.Same(t, c.On("1.1.1", "recv", "alarms", "--count", "2").Exits(1, "message 3 from 1.2.1", "--format length"), `"two\nlines"`+"\nlast\n")
	send.Exits(0)
}

func TestWholeFilesOverJumboFramesOnAVLAN(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1", "--mtu", "9000", "--", "--vlan", "100")
	image := make([]byte, 3<<20)
	rand.Read(image)
	rig.Must(t, os.WriteFile(c.Path("image"), image, 0o600))

	capture := c.On("1.1.1", "capture", "--key", c.Path("chassis.key"))
	rig.Eventually(t, "a hello", func() bool { return strings.Contains(capture.Stdout.String(), " hello ") })
	recv := c.On("1.1.1", "recv", "images", "--count", "1", "--dir", c.Path("received"))
	c.On("1.2.1", "send", "1.1", "images", "--file", c.Path("image")).Exits(0)
	got, err := os.ReadFile(strings.TrimSpace(recv.Exits(0)))
	rig.Must(t, err)
	rig.Same(t, string(got), string(image))
	rig.Eventually(t, "a tagged jumbo frame", func() bool {
		return strings.Contains(capture.Stdout.String(), "out vlan 100") && strings.Contains(capture.Stdout.String(), ", 9000 bytes")
	})
	capture.Signal(syscall.SIGINT).Exits(0)

	sub := c.Receive("1.1.1", "sub", "bytes", "--format", "raw")
	c.On("1.2.1", "pub", "bytes", "--members", "1.1", "--format", "raw").Input(string(image)).Exits(0)
	rig.Same(t, sub.Signal(syscall.SIGINT).Exits(0), string(image))
}

func TestFindingAndClearingAStall(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	const name, shown = "fib\x1b[2J\n", `fib\x1b[2J\n`
	healthy, stuck := c.Receive("1.2.1", "sub", name), c.Receive("1.2.1", "sub", name)
	pub := c.On("1.1.1", "pub", name, "--members", "1.2.1", "--stall-time", "1h")
	finish := pub.Feed()
	stuck.Flows()
	stuck.Signal(syscall.SIGSTOP)

	pid := strconv.Itoa(stuck.PID)
	rig.Eventually(t, "the sender to name the process", func() bool {
		return strings.Contains(c.On("1.1.1", "streams").Exits(0), "BLOCKED: 1.2.1: process "+pid+" has not consumed")
	})
	for _, view := range [][]string{{"streams"}, {"clients"}, {"top", "--count", "1"}} {
		rig.Contains(t, c.On("1.2.1", view...).Exits(0), shown, pid)
	}
	if streams := rig.Report[[]inspect.Stream](c, "1.2.1", "streams"); len(streams) != 1 || len(streams[0].Members) != 2 {
		t.Errorf("want one stream with two subscribers, got %+v", streams)
	}

	c.On("1.2.1", "evict", pid).Exits(0)
	last := finish()
	pub.Exits(1, "1.2.1 may have missed")
	healthy.AwaitLines(last)
	rig.Same(t, healthy.Signal(syscall.SIGINT).Exits(0), rig.Numbers(1, last))
	stuck.Signal(syscall.SIGCONT).Exits(1, "disconnected")
}

func TestCaptureAndDecode(t *testing.T) {
	c := newLab(t, "1.1.1,1.2.1")
	file, key := c.Path("frames.pcapng"), c.Path("chassis.key")
	capture := c.On("1.2.1", "capture", "--write", file)
	decoded := func(args ...string) string {
		p := rig.Start(t, append([]string{"decode", file}, args...)...)
		p.Wait() // the file may still be growing
		return p.Stdout.String()
	}
	rig.Eventually(t, "a hello", func() bool { return strings.Contains(decoded(), "out  1.2.1") })
	c.Receive("1.1.1", "recv", "alarms")
	c.On("1.2.1", "send", "1.1", "alarms").Input("fan 3 stopped\n").Exits(0)
	rig.Eventually(t, "the message", func() bool { return strings.Contains(decoded("--key", key), `"fan 3 stopped"`) })
	capture.Signal(syscall.SIGINT).Exits(0, "frames captured")

	sealed := rig.Start(t, "decode", file).Exits(0)
	rig.Contains(t, sealed, "eth0 in", "eth0 out", `name="alarms"`)
	if strings.Contains(sealed, "fan 3") {
		t.Error("the message is readable without the key")
	}
}
