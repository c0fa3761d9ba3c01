package tableio

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"

	"github.com/midplane-net/midplane/table"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"put a b\n":                `put "a" "b"`,
		"\ufeff put\ta  b  c \r\n": `put "a" "b  c"`,
		"put\u00a0a\u00a0b":        `put "a" "b"`,
		`put "a b" "\x00\xff\n"`:   `put "a b" "\x00\xff\n"`,
		"put \"\" `\\n`":           `put "" "\\n"`,
		`put it's {"via": "a\b"}`:  `put "it's" "{\"via\": \"a\\b\"}"`,
		`delete "a b"`:             `delete "a b" ""`,
		" \r\n":                    ` "" ""`,
		"putt a b":                 `"putt" is not put, delete, begin or end`,
		"put a":                    `no value: an empty one is ""`,
		"delete":                   "no key",
		"delete a b":               `"b" is too much for delete`,
		"end now":                  `"now" is too much for end`,
		`put a "b" c`:              `"c" is too much for put`,
		`put "a"b c`:               "the key begins with a quote",
		`put a "b`:                 "the value begins with a quote",
		`put a "\q"`:               "the value begins with a quote",
		"put a \"\xff\"":           "not UTF-8",
		"put a 1\rput b 2":         "a control character",
		strings.Repeat("a", 6<<20): "longer than",
	} {
		l, err := parse([]byte(text))
		got := fmt.Sprintf("%s %q %q", l.verb, l.change.Key, l.change.Value)
		if err == nil && got != want || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%.40q gives %s, %v; want %s", text, got, err, want)
		}
	}
}

func FuzzWhatIsPrintedReadsTheSame(f *testing.F) {
	for _, field := range []string{"", "a", "a b", " a", "a\u00a0", `"a"`, "`a`", `a\n`, "\x1b[2J", "\u009b", "\xff", "\ufffd", "\ufeffa", "a\r", "é"} {
		f.Add([]byte(field), []byte(field), false)
		f.Add([]byte(field), []byte(nil), true)
	}
	f.Add(make([]byte, table.MaxKey), make([]byte, table.MaxValue), false)
	f.Fuzz(func(t *testing.T, key, value []byte, deleted bool) {
		text := appendChange(nil, table.Change{Key: key, Value: value, Deleted: deleted})
		if !utf8.Valid(text) || bytes.IndexFunc(text, unicode.IsControl) != len(text)-1 {
			t.Errorf("%.80q is not safe to show", text)
		}
		l, err := parse(text)
		if c := l.change; err != nil || c.Deleted != deleted || !bytes.Equal(c.Key, key) || !deleted && !bytes.Equal(c.Value, value) {
			t.Errorf("%.80q reads as %.80q and %.80q: %v", text, c.Key, c.Value, err)
		}
	})
}
