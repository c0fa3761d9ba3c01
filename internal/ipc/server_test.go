package ipc

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/internal/handle"
	"github.com/midplane-net/midplane/wire"
)

// held counts the process's descriptors and shared mappings.
func held(t *testing.T) [2]int {
	fds, err := os.ReadDir("/proc/self/fd")
	must(t, err)
	maps, err := os.ReadFile("/proc/self/maps")
	must(t, err)
	return [2]int{len(fds), strings.Count(string(maps), "memfd:midplane")}
}

func TestNothingLeaksOrFaultsAfterClose(t *testing.T) {
	d := startDaemon(t)
	before := held(t)
	c := d.dial(t)
	l := newLoop(t, c, "loop")
	kept := l.echo(t, "kept")
	_, err := c.Capture()
	must(t, err)

	d.listConns()[0].hangUp()
	until(t, "the receiver has a new inbox", func() bool { return l.receiver.Inbox().Renew(0) })
	if string(kept) != "kept" {
		t.Fatalf("a message in hand became %q", kept)
	}
	l.close()
	must(t, c.Close())
	until(t, "all is freed", func() bool { return held(t) == before })

	runtime.GC()
	clear(kept)
	if l.producer.Put(kept) == nil {
		t.Fatal("a closed sender took a message")
	}
	l.sender.Kick()
	l.receiver.Kick()
}

func TestSharedMemoryCannotBeResized(t *testing.T) {
	c := startDaemon(t).dialRaw(t)
	for _, size := range []int64{0, 1 << 30} {
		if err := c.signals.Truncate(size); !errors.Is(err, unix.EPERM) {
			t.Fatalf("resizing to %d: %v", size, err)
		}
	}
}

func TestScribblerHarmsOnlyItself(t *testing.T) {
	d := startDaemon(t)
	neighbour := newLoop(t, d.dial(t), "neighbour")
	for seed := range uint64(40) {
		scribble(t, d, seed, func() { neighbour.echo(t, fmt.Sprint(seed)) })
		d.awaitConns(t, 1)
	}
}

// scribble runs a client that overwrites its memory while messages pass through.
func scribble(t *testing.T, d daemon, seed uint64, meanwhile func()) {
	conn := d.dialRaw(t)
	defer func() { _ = conn.Close() }()
	name := fmt.Sprint("victim", seed)
	var memories [][]byte
	for i, size := range []int{signalsSize, layout{ring: control.DefaultQueue}.size(), inboxSize} {
		file := conn.signals
		if i > 0 {
			must(t, writeMessage(conn.UnixConn, request{ID: 1, Call: []string{"open-sender", "open-receiver"}[i-1], Name: []byte(name), Sender: connectionSpec(name)}))
			r, err := readReply(conn.UnixConn)
			must(t, err)
			defer closeFiles(r.files)
			file = r.files[0]
		}
		// A plain mapping, which the race detector does not watch.
		memory, err := unix.Mmap(int(file.Fd()), 0, size, readWrite, unix.MAP_SHARED)
		must(t, err)
		defer func() { must(t, unix.Munmap(memory)) }()
		memories = append(memories, memory)
	}

	var running sync.WaitGroup
	running.Go(func() {
		producer := handle.NewProducer(layout{ring: control.DefaultQueue}.outbox(&region{memories[1]}))
		message, kicks := make([]byte, 40<<10), &(&region{memories[0]}).signals().kicks
		for i := range 300 {
			if size := i * 997 % len(message); size <= control.MaxInline {
				_ = producer.Put(message[:size]) // its memory is being overwritten
			} else {
				_, _, _ = producer.PutChunks(message[:size], control.Marking{}, 0)
			}
			kicks.slots.set(1)
			kicks.words.Store(1)
			_ = unix.Send(int(conn.bell.Fd()), chime, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL) // it may be dismissed by now
			yield()
		}
	})
	running.Go(func() {
		random := rand.New(rand.NewPCG(seed, 0))
		// Each seed picks a target, or the first wild cursor would end them all.
		target := [][]byte{memories[0], memories[1][:outboxWords], memories[1][8:outboxWords], memories[1][outboxWords:], memories[2][:128], memories[2][:512]}[seed%6]
		for range 300 {
			for range 20 {
				binary.NativeEndian.PutUint32(target[4*random.IntN(len(target)/4):], random.Uint32()>>random.IntN(33))
			}
			yield()
		}
	})
	defer running.Wait()
	for range 20 {
		meanwhile()
	}
}

func TestClientThatBreaksTheRulesIsDismissed(t *testing.T) {
	d := startDaemon(t)
	for name, offend := range map[string]func(*loop){
		"outbox": func(l *loop) {
			l.producer.Advance(2 * control.DefaultQueue)
			l.producer.Publish()
			l.sender.Kick()
		},
		"inbox": func(l *loop) {
			l.receiver.(*receiver).inUse.inbox().popped.Store(1 << 20)
			for l.sender.Wait(t.Context(), func() bool { return l.producer.Fits(2000) }) == nil && l.producer.Put(make([]byte, 1400)) == nil {
				l.sender.Kick()
			}
		},
		"call": func(l *loop) {
			_, _ = l.sender.(*plainSender).Sender.(*sender).proxy.Load().socket.Write([]byte{0xff, 0, 0, 0})
		},
	} {
		c := d.dial(t)
		offend(newLoop(t, c, name))
		until(t, "it is dismissed for its "+name, func() bool {
			_, err := c.Status()
			return errors.Is(err, errDismissed)
		})
	}
	d.awaitConns(t, 0)
}

func framed(requests ...request) (b []byte) {
	for _, r := range requests {
		body, _ := json.Marshal(r)
		b = append(binary.BigEndian.AppendUint32(b, uint32(len(body))), body...)
	}
	return b
}

func TestUnrulySocketsHoldUpNobody(t *testing.T) {
	d := startDaemon(t)
	c := d.dial(t)
	neighbour := newLoop(t, c, "neighbour")
	_, err := c.Status() // after which the daemon has closed the files that it sent
	must(t, err)
	before := held(t)
	halfSent, deaf, generous := d.dialRaw(t), d.dialRaw(t), d.dialRaw(t)

	_, err = halfSent.Write(framed(request{ID: 1, Call: "status"})[:9])
	must(t, err)
	_, err = deaf.Write(slices.Repeat(framed(request{ID: 1, Call: "status"}), 2000))
	must(t, err)
	open := held(t)[0]
	for range 4 {
		_, _, err = generous.WriteMsgUnix(framed(request{ID: 1, Call: "peers"}), unix.UnixRights(slices.Repeat([]int{2}, 200)...), nil)
		must(t, err)
	}
	for range 4 {
		must(t, readMessage(generous, maxReply, new(reply)))
	}
	if now := held(t)[0]; now > open {
		t.Fatalf("the daemon kept %d descriptors", now-open)
	}
	neighbour.echo(t, "still here")

	must(t, errors.Join(halfSent.Close(), deaf.Close(), generous.Close()))
	until(t, "all is freed", func() bool { return held(t) == before })
}

func TestClientMeetsItsLimits(t *testing.T) {
	d := startDaemon(t)
	c := d.dial(t)
	refusedAfter := func(limit int, open func() error) {
		t.Helper()
		for range limit {
			must(t, open())
		}
		if err := open(); !errors.Is(err, control.ErrLimit) {
			t.Fatalf("after %d: %v", limit, err)
		}
	}
	refusedAfter(captureQuota.limit, func() error { _, err := c.Capture(); return err })
	refusedAfter(hookQuota.limit, func() error { _, err := c.AddHook(nil); return err })

	conn := d.dialRaw(t)
	for id := range uint64(maxWaiting + 1) {
		must(t, writeMessage(conn.UnixConn, request{ID: id + 1, Call: "await-events", Number: 1 << 60}))
	}
	var r reply
	if must(t, readMessage(conn, maxReply, &r)); r.ID != maxWaiting+1 || !errors.Is(r.Fault.err(), control.ErrLimit) {
		t.Fatalf("the first reply is %+v", r)
	}

	refusedAfter(maxPerProcess-2, func() error {
		c, err := Dial(d.socket)
		if err == nil {
			t.Cleanup(func() { must(t, c.Close()) })
		}
		return err
	})
}

func TestProcessIDComesFromTheKernel(t *testing.T) {
	spec := connectionSpec("s")
	spec.PID = 1
	s, err := openPlain(startDaemon(t).dial(t), spec)
	must(t, err)
	defer s.Close()
	if report, err := s.Report(); err != nil || report.PID != os.Getpid() {
		t.Fatalf("the report is %+v: %v", report, err)
	}
}

// FuzzCalls takes requests one to a line, which spares the fuzzer their lengths,
// and then bytes as they are. Coverage varies from run to run, so fuzz it with
// -fuzzminimizetime=0.
func FuzzCalls(f *testing.F) {
	const first = slots + 1
	lines := func(requests ...request) (text string) {
		for i, r := range requests {
			r.ID = uint64(i)
			text += string(framed(r)[lengthSize:]) + "\n"
		}
		return text
	}
	group := control.NewSenderSpec(inspect.Group, "g")
	group.Members = []wire.Addr{self}
	datagrams := connectionSpec("d")
	datagrams.Kind = inspect.Datagram
	for _, open := range []request{
		{Call: "open-sender", Sender: group}, {Call: "open-sender", Sender: connectionSpec("c")}, {Call: "open-sender", Sender: datagrams},
		{Call: "open-receiver", Group: true}, {Call: "open-capture"}, {Call: "add-hook"},
	} {
		open.Name = []byte("name")
		for call := range calls {
			r := request{Call: call, Handle: first, Add: []wire.Addr{self.Mate()}, Remove: []wire.Addr{self}, Addr: self, Number: 1}
			f.Add(lines(open, r, request{Call: "shut", Handle: first}, r, request{Call: "close", Handle: first}, r), []byte{})
		}
	}
	f.Add("null\n{}\n{\"Call\":\"open-sender\",\"Sender\":{\"QueueBytes\":-1}}\n[", []byte{})
	f.Add("", []byte{0, 0, 0, 9, '{'})
	f.Add("", []byte{0xff, 0xff, 0xff, 0xff})

	d := startDaemon(f)
	f.Fuzz(func(t *testing.T, text string, tail []byte) {
		var input []byte
		for line := range strings.Lines(text) {
			input = append(binary.BigEndian.AppendUint32(input, uint32(len(line))), line...)
		}
		conn := d.dialRaw(t)
		var writing sync.WaitGroup
		writing.Go(func() {
			_, _ = conn.Write(append(input, tail...)) // the daemon may hang up first
			_ = conn.CloseWrite()
		})
		if _, err := io.Copy(io.Discard, conn); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatal("the daemon is stuck")
		}
		writing.Wait()
		d.awaitConns(t, 0)
		c := d.dial(t)
		newLoop(t, c, fmt.Sprint(rand.Uint64())).echo(t, "still here")
	})
}
