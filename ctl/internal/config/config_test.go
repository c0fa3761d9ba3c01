package config

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
)

func load(t *testing.T, text string, flags ...string) (*Settings, error) {
	t.Helper()
	t.Chdir(t.TempDir())
	var source Source
	set := pflag.NewFlagSet("", pflag.ContinueOnError)
	source.AddFlags(set)
	if err := errors.Join(os.WriteFile("card.toml", []byte(text), 0o600), set.Parse(append(flags, "--config=card.toml"))); err != nil {
		t.Fatal(err)
	}
	return source.Load()
}

const sample = `# A line card.
iface = ["eth0", "eth1"]
addr = "1.2.1"
key = "chassis.key"
ethertype = 0x88B6
socket-mode = 0o640
arbiter = "external"
probe-interval = "200ms"
link-tolerance = "3s"
hang-timeout = "3s"
message-memory = 100_000_000
`

func TestFileAndFlagsSayTheSame(t *testing.T) {
	want, err := load(t, "", strings.Fields(`--iface eth0 --iface eth1 --addr 1.2.1 --key chassis.key --ethertype 0x88b6 --socket-mode 0640
		--arbiter external --probe-interval 200ms --link-tolerance 3s --hang-timeout 3s --message-memory 100000000`)...)
	if err != nil || want.SocketMode != 0o640 || want.Node.EtherType != 0x88b6 || !want.Node.ExternalArbiter || want.Check() != nil {
		t.Fatalf("got %+v, %v", want, err)
	}
	for name, text := range map[string]string{
		"plain":           sample,
		"CRLF":            strings.ReplaceAll(sample, "\n", "\r\n"),
		"byte order mark": "\ufeff" + sample,
		"mode as digits":  strings.Replace(sample, "0o640", "640", 1),
		"no-break spaces": strings.ReplaceAll(sample, " ", "\u00a0"),
		"odd indentation": strings.ReplaceAll(sample, "\n", "\u202f# it's \"so\n\u00a0\u3000"),
	} {
		if got, err := load(t, text); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v, %v", name, got, err)
		}
	}
}

func TestSpacesInStringsStay(t *testing.T) {
	noBreak := strings.NewReplacer("~", "\u00a0").Replace
	for written, want := range map[string]string{
		`"/a~b"`:           "/a~b",
		`'/a~#~\'`:         `/a~#~\`,
		`"/a\"~'~"`:        `/a"~'~`,
		`"""/a"~\"""~""""`: `/a"~"""~"`,
		"'''/a'\n~b''''":   "/a'\n~b'",
	} {
		got, err := load(t, noBreak("key~=~[~"+written+"~,~'/c'~]"))
		if err != nil || !slices.Equal(got.KeyFiles, []string{noBreak(want), "/c"}) {
			t.Errorf("%s: got %+v, %v", written, got, err)
		}
	}
}

func TestFlagsOverrideTheFile(t *testing.T) {
	got, err := load(t, sample, "--iface=eth7", "--link-tolerance=4s")
	if err != nil || !slices.Equal(got.Node.Interfaces, []string{"eth7"}) || got.Node.LinkTolerance != 4*time.Second || got.Node.HangTimeout != 3*time.Second {
		t.Errorf("got %+v, %v", got, err)
	}
	if _, err := load(t, sample, "--vlan=5000"); !errors.As(err, new(FlagError)) {
		t.Errorf("a bad flag is blamed on the file: %v", err)
	}
}

func TestPathsAreRelativeToTheFile(t *testing.T) {
	dir := t.TempDir()
	source := Source{File: filepath.Join(dir, "card.toml")}
	if err := os.WriteFile(source.File, []byte(`key = ["a.key", "/b.key"]`), 0o600); err != nil {
		t.Fatal(err)
	}
	if got, err := source.Load(); err != nil || !slices.Equal(got.KeyFiles, []string{filepath.Join(dir, "a.key"), "/b.key"}) {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestErrorsNameTheLine(t *testing.T) {
	for line, want := range map[string]string{
		`colour = "red"`:          `unknown setting "colour"`,
		`hang_timeout = "1s"`:     "write hang-timeout",
		`[daemon]`:                "no sections",
		`addr = 1.2.1`:            `needs quotes: write "1.2.1"`,
		`arbiter = none # yet`:    `needs quotes: write "none"`,
		`iface = [eth0, eth1]`:    `needs quotes: write "eth0"`,
		`addr: "1.2.1"`:           `as in addr = "1.2.1"`,
		`addr = "1.2"`:            "no processor's address",
		`mode = "auto"`:           "once",
		`vlan = 5000`:             "4094",
		`vlan = 70000`:            "from 0 to 65535",
		`vlan = [1, 2]`:           "plain value",
		`iface = ["a", "b", "c"]`: "one or two",
		`hang-timeout = 1`:        "with its unit",
		`probe-interval = "1h"`:   "probe interval",
		`ethertype = 0x0800`:      "not free",
		`socket-mode = "rw"`:      "octal",
		`socket-group = "no one"`: "no such group",
		`metrics = "9477"`:        "host and a port",
		`arbiter = "me"`:          "election or external",
		`insecure = "yes"`:        "true or false",
		"```toml":                 "code fence",
		"vlan = 1\rmode = 'auto'": "carriage return alone",
		"# old Mac\rvlan = 1":     "carriage return alone",
		"# caf\xe9":               "save the file as UTF-8",
		"vlan\u200b = 1":          "invisible character, U+200B",
		"\ufeffvlan = 1":          "invisible character, U+FEFF",
		"addr = “1.2.1”":          "“ is a typographic quotation mark",
		"addr = \"1.2.1”":         "no closing quote",
		"addr = '1.2.1":           "no closing quote",
		"hang–timeout = '1s'":     "– (U+2013) is not ASCII",
		"vlan ＝ 1":                "＝ (U+FF1D) is not ASCII",
		"vlan = 1\u00a0000":       `"1 000"`,
		"addr = '1.2.1\u00a0'":    `"1.2.1\u00a0"`,
		"vlan =":                  "no value",
	} {
		_, err := load(t, "mode = 'auto'\r\n\r\n"+line+"\r\nlog-level = 'warn'\r\n")
		if err == nil || !strings.Contains(err.Error(), "card.toml, line 3: ") || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want line 3 and %q", line, err, want)
		}
	}
}

func TestLargerFramesAreFewer(t *testing.T) {
	var s Settings
	if usual, jumbo := s.SharedFramesAt(1500), s.SharedFramesAt(9000); jumbo >= usual || s.SharedFramesAt(0) != usual {
		t.Errorf("%d frames at MTU 1500, and %d at 9000", usual, jumbo)
	}
	if s.Node.SharedFrames = 4000; s.SharedFramesAt(9000) != 4000 {
		t.Error("the setting is overruled")
	}
}
