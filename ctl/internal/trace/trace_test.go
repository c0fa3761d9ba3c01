package trace

import (
	"bytes"
	"encoding/binary"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/google/gopacket/pcapgo"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

var key = wire.Key{1}

// sample returns a hello, a data frame, a join, the data frame damaged, and a
// frame of another protocol.
func sample() (frames [][]byte) {
	source, _ := wire.ParseAddr("1.2.1")
	hello := wire.Hello{Incarnation: wire.Incarnation{7}, MTU: 1500, MACs: []wire.MAC{{2}}}
	seal := wire.NewSeal(key, hello.Incarnation)
	add := func(kind wire.Kind, payload string, put func(body []byte) int) {
		ethernet := wire.Ethernet{EtherType: wire.DefaultEtherType, VLAN: 100}
		frame := make([]byte, 1500)
		ethernet.Put(frame, wire.ChassisMAC, wire.MAC{2})
		body := frame[ethernet.Size():]
		length := seal.Close(body, wire.Header{Kind: kind, Source: source, Seq: wire.Seq(len(frames))}, put(body), []byte(payload))
		frames = append(frames, frame[:ethernet.Size()+length+3]) // with padding
	}
	add(wire.KindHello, "", hello.Put)
	add(wire.KindData, "end\x00\x03a\x1bc\x00\x09beg", func(body []byte) int {
		(&wire.Data{Lead: 3}).Put(body)
		return wire.DataHeaderSize
	})
	add(wire.KindControl, "", func(body []byte) int {
		return len(new(wire.RecordWriter).Append(body[:wire.ControlHeaderSize], &wire.Join{Name: "fib\n", Start: 5}))
	})
	damaged := bytes.Clone(frames[1])
	damaged[55] ^= 1
	return append(frames, damaged, frames[1][:30], make([]byte, 60))
}

func pcapng(t testing.TB) []byte {
	var file bytes.Buffer
	w, err := NewWriter(&file, Places{"eth0 in", "eth0 out"})
	for _, frame := range sample() {
		err = errors.Join(err, w.Write(inspect.Frame{Time: time.Now(), Outgoing: true, Data: frame}))
	}
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func pcap(t testing.TB) []byte {
	var file bytes.Buffer
	w := pcapgo.NewWriter(&file)
	err := w.WriteFileHeader(65536, layers.LinkTypeEthernet)
	for _, frame := range sample() {
		err = errors.Join(err, w.WritePacket(gopacket.CaptureInfo{Length: len(frame), CaptureLength: len(frame)}, frame))
	}
	if err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func describeAll(file []byte, keys ...wire.Key) (text string, err error) {
	var decoder Decoder
	decoder.SetKeys(keys)
	for packet, err := range Read(bytes.NewReader(file)) {
		if err != nil {
			return text, err
		}
		text += decoder.Describe(packet)
	}
	return text, nil
}

func TestDecodeBothFormats(t *testing.T) {
	for name, file := range map[string][]byte{"pcap": pcap(t), "pcapng": pcapng(t)} {
		text, err := describeAll(file, key)
		for _, want := range []string{
			"vlan 100  1.2.1", "mtu=1500", `3 more bytes: "end"`, `message, 3 bytes: "a\x1bc"`, `first 3 of 9 bytes: "beg"`,
			`name="fib\n" start=5`, "[frame fails authentication]", "truncated frame",
		} {
			if err != nil || !strings.Contains(text, want) {
				t.Errorf("%s: %v, and no %q in\n%s", name, err, want, text)
			}
		}
	}
}

func TestAnotherKeyOpensNothing(t *testing.T) {
	if text, err := describeAll(pcapng(t), wire.Key{2}); err != nil || strings.Contains(text, "message") || !strings.Contains(text, "another key") {
		t.Errorf("got %v and\n%s", err, text)
	}
}

func TestDamagedFilesAreReported(t *testing.T) {
	classic, ng := pcap(t), pcapng(t)
	for name, file := range map[string][]byte{
		"empty": nil, "text": []byte(strings.Repeat("not a capture\n", 10)), "cut pcap": classic[:len(classic)-5], "cut pcapng": ng[:len(ng)-10],
	} {
		if _, err := describeAll(file); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}

func TestAPcapngFileThatIsCutInsideABlockIsReported(t *testing.T) {
	file := pcapng(t)
	for size, boundary := 0, 0; size <= len(file); size++ {
		if _, err := describeAll(file[:size]); (err == nil) != (size == boundary && size > 0) {
			t.Fatalf("%d bytes, where a block ends at %d, give %v", size, boundary, err)
		}
		if size == boundary && size < len(file) {
			boundary += int(binary.LittleEndian.Uint32(file[size+4:]))
		}
	}
}

func TestAnImpossibleLengthIsRefusedUnread(t *testing.T) {
	const huge = "\xf0\xff\xff\xff"
	classic, ng := pcap(t), pcapng(t)
	copy(classic[16:], huge) // the snapshot length
	copy(classic[32:], huge+huge)
	last := len(ng) - int(binary.LittleEndian.Uint32(ng[len(ng)-4:]))
	copy(ng[last+20:], huge+huge)
	for _, file := range [][]byte{classic, ng} {
		if _, err := describeAll(file); err == nil || !strings.Contains(err.Error(), "4294967280") {
			t.Errorf("got %v, want the length named", err)
		}
	}
}

func TestACaptureOfNoFramesIsWhole(t *testing.T) {
	var file bytes.Buffer
	if _, err := NewWriter(&file, Places{"eth0 in", "eth0 out"}); err != nil {
		t.Fatal(err)
	}
	if text, err := describeAll(file.Bytes()); err != nil || text != "" {
		t.Errorf("got %v and %q", err, text)
	}
}

func FuzzDescribe(f *testing.F) {
	for _, frame := range sample() {
		f.Add(frame)
	}
	var decoder Decoder
	decoder.SetKeys([]wire.Key{key})
	f.Fuzz(func(t *testing.T, frame []byte) {
		if text := decoder.Describe(Packet{Link: layers.LinkTypeEthernet, Data: frame}); strings.ContainsAny(text, "\x00\r\x1b") {
			t.Errorf("a control character in %q", text)
		}
	})
}

func TestFieldsOfRecoveryAndRequests(t *testing.T) {
	holding := wire.Holding{Lane: 3, First: 5, Count: 2}
	for want, record := range map[string]any{
		"request keep=4":                         &wire.Data{Request: true, Keep: 4},
		"stream=7 term=2 end=9":                  &wire.History{Stream: 7, Term: 2, End: 9},
		"lane=3 first=5 count=2":                 &wire.Fetch{Holding: holding},
		"answer list=[{lane=3 first=5 count=2}]": &wire.Holdings{Answer: true, List: []wire.Holding{holding}},
	} {
		if got := fields(record); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
