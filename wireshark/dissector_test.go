package wireshark

import (
	"bytes"
	"encoding/hex"
	"encoding/xml"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/wire"
)

var (
	untagged = wire.Ethernet{EtherType: wire.DefaultEtherType}
	tagged   = wire.Ethernet{EtherType: wire.DefaultEtherType, VLAN: 100}
)

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	var complaints bytes.Buffer
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stderr = &complaints
	output, err := cmd.Output()
	if err != nil || strings.Contains(complaints.String(), "Lua") {
		t.Fatalf("%v: %v\n%s", cmd, err, &complaints)
	}
	return string(output)
}

func tshark(t *testing.T, capture string, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("tshark"); err != nil {
		if os.Getenv("CI") != "" {
			t.Fatal(err)
		}
		fmt.Fprintf(os.Stderr, "SKIPPED %s: %v\n", t.Name(), err)
		t.SkipNow()
	}
	// An installed copy of the dissector would clash with this one.
	return run(t, "env", append([]string{
		"HOME=" + t.TempDir(), "WIRESHARK_PLUGIN_DIR=" + t.TempDir(), "tshark", "-n", "-X", "lua_script:midplane.lua", "-r", capture,
	}, args...)...)
}

// values are a frame's fields by filter name, less "midplane.", as decode
// prints them. Like decode, they leave out what is zero.
type values map[string][]string

func (v values) add(name, value string) { v[name] = append(v[name], value) }

var (
	decodedHeading = regexp.MustCompile(`(\S+) > \S+  (\w+) (.*), (\d+) bytes$`)
	decodedField   = regexp.MustCompile(`([\w.]+)(?:=("[^"]*"|\[[^]]*]|\S+))?`)
	decodedMember  = regexp.MustCompile(`(\w+)(?:=("[^"]*"|\w+))?`)
	decodedMessage = regexp.MustCompile(`^message, (?:first \d+ of )?(\d+) bytes: "(.*)"$`)
	decodedRest    = regexp.MustCompile(`^\d+ more bytes: "(.*)"$`)
)

func parseDecoded(text string) (frames []values) {
	var v values
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if m := decodedHeading.FindStringSubmatch(line); m != nil {
			v = values{"source": {m[1]}, "kind": {m[2]}, "length": {m[4]}}
			v.addDecoded(strings.Replace(m[2], "echo", "probe", 1), m[3])
			frames = append(frames, v)
		} else if m := decodedMessage.FindStringSubmatch(line); m != nil {
			v.add("message.length", m[1])
			v.add("message", m[2])
		} else if m := decodedRest.FindStringSubmatch(line); m != nil {
			v.add("continuation", m[1])
		} else {
			record, fields, _ := strings.Cut(line, " ")
			v.add("record", record)
			v.addDecoded(record, fields)
		}
	}
	return frames
}

func (v values) addDecoded(part, fields string) {
	for _, m := range decodedField.FindAllStringSubmatch(fields, -1) {
		name, value := part+"."+m[1], m[2]
		switch {
		case m[1] == "seq" || name == "data.lane":
			v.add(m[1], value)
		case strings.HasPrefix(value, "[{"):
			for _, member := range decodedMember.FindAllStringSubmatch(value, -1) {
				v.add(name+"."+member[1], strings.Trim(member[2], `"`))
			}
		case strings.HasPrefix(value, "["):
			v[name] = strings.Fields(strings.Trim(value, "[]"))
		default:
			v.add(name, strings.Trim(value, `"`))
		}
	}
}

// An item is a node of tshark's PDML.
type item struct {
	Name  string `xml:"name,attr"`
	Show  string `xml:"show,attr"`
	Label string `xml:"showname,attr"`
	Bytes string `xml:"value,attr"`
	Items []item `xml:",any"`
}

var (
	enumerated = regexp.MustCompile(`: (.*) \(\d+\)$`)
	notDecoded = regexp.MustCompile(`^(version|seal|tag|payload|.*\.(macs|marks|ranges|list|keys)\.length)$`)
)

func (v values) addDissected(i item) {
	name, ours := strings.CutPrefix(i.Name, "midplane.")
	enum := enumerated.FindStringSubmatch(i.Label)
	switch {
	case !ours || notDecoded.MatchString(name) || strings.HasSuffix(i.Label, ": False"):
	case strings.HasSuffix(i.Label, ": True"):
		v.add(name, "")
	case enum != nil:
		v.add(name, enum[1])
	case name == "message" || name == "continuation":
		text, _ := hex.DecodeString(i.Bytes)
		v.add(name, string(text))
	case name == "hello.incarnation":
		v.add(name, i.Bytes[:16])
	default:
		v.add(name, strings.TrimPrefix(i.Show, "0x"))
	}
	for _, inner := range i.Items {
		v.addDissected(inner)
	}
}

func TestEveryFieldAgreesWithDecode(t *testing.T) {
	var frames [][]byte
	for seed := range uint64(4) {
		frames = slices.Concat(frames, everyFrame(2*seed, untagged), everyFrame(2*seed+1, tagged))
	}
	capture := writeCapture(t, frames)
	var pdml struct {
		Packets []item `xml:"packet"`
	}
	if err := xml.Unmarshal([]byte(tshark(t, capture, "-T", "pdml", "-o", "midplane.insecure:TRUE")), &pdml); err != nil {
		t.Fatal(err)
	}
	decoded := parseDecoded(run(t, "go", "run", "../ctl/midplanectl", "decode", "--probes", capture))
	if len(pdml.Packets) != len(frames) || len(decoded) != len(frames) {
		t.Fatalf("of %d frames, tshark shows %d and decode %d", len(frames), len(pdml.Packets), len(decoded))
	}
	for n, want := range decoded {
		got := values{}
		got.addDissected(pdml.Packets[n])
		for _, name := range []string{"lane", "seq"} { // decode shows a nonce only where it means more
			if want[name] == nil {
				delete(got, name)
			}
		}
		if !maps.EqualFunc(got, want, slices.Equal) {
			t.Fatalf("frame %d:\ntshark %q\ndecode %q", n+1, got, want)
		}
	}
}

func TestFiltersAndInfo(t *testing.T) {
	ethernet := wire.Ethernet{EtherType: 0x88b6, VLAN: 7}
	frame := make([]byte, 200)
	ethernet.Put(frame, wire.ChassisMAC, wire.MAC{2})
	body := frame[ethernet.Size():]
	records := body[:wire.ControlHeaderSize]
	records = append(records, 200, 0, 1, 0) // a type from the future
	records = new(wire.RecordWriter).Append(records, &wire.Poll{Lane: 5, Next: 9})
	wire.NewSeal(wire.Key{1}, wire.Incarnation{}).Close(body, wire.Header{Kind: wire.KindControl, Source: 0x01000201}, len(records), nil)
	capture := writeCapture(t, [][]byte{frame})

	const filter = `midplane.source == "1.2.1" && midplane.lane == 5 && midplane.record == "poll" && !midplane.malformed`
	if got := tshark(t, capture, "-Y", filter, "-o", "midplane.ethertype:0x88b6"); !strings.HasSuffix(got, " unknown, poll lane=5 next=9\n") {
		t.Errorf("with the preference: %q", got)
	}
	if got := tshark(t, capture, "-Y", "midplane"); got != "" {
		t.Errorf("without the preference: %q", got)
	}
}

func TestDamagedFramesRaiseNoLuaError(t *testing.T) {
	var cut, garbled [][]byte
	for _, frame := range everyFrame(1, untagged) {
		for i := untagged.Size(); i < len(frame)-3; i++ {
			cut = append(cut, frame[:max(i, untagged.Size()+1)])
			for _, value := range []byte{0, frame[i] - 1, 0xff} {
				garbled = append(garbled, slices.Concat(frame[:i], []byte{value}, frame[i+1:]))
			}
		}
	}
	const failed = "_ws.lua.error || _ws.malformed.expert || _ws.short || !midplane"
	if got := tshark(t, writeCapture(t, cut), "-o", "midplane.insecure:TRUE", "-Y", failed+" || !midplane.truncated"); got != "" {
		t.Errorf("frames cut short:\n%.2000s", got)
	}
	if got := tshark(t, writeCapture(t, garbled), "-o", "midplane.insecure:TRUE", "-Y", failed); got != "" {
		t.Errorf("garbled frames:\n%.2000s", got)
	}
}
