package config

import (
	"fmt"
	"strings"
	"testing"
)

// Each of these took minutes, or would.
func TestAFileOfTooManySettingsIsRefusedUnparsed(t *testing.T) {
	many := func(format string) string {
		var b strings.Builder
		for i := range 100_000 {
			fmt.Fprintf(&b, format, i)
		}
		return b.String()
	}
	for name, text := range map[string]string{
		"settings":      many("k%d=1\n"),
		"quoted names":  many("'%x'=''\n"),
		"sections":      many("[s%d]\n"),
		"parts of name": many("k%d.") + "k = 1",
		"inline table":  "vlan = {" + many("k%d=1,") + "k=1}",
		"list":          "key = [" + many("'%d',") + "]",
		"nesting":       "key = " + strings.Repeat("[", 1_000_000),
	} {
		if _, err := load(t, text); err == nil || !strings.Contains(err.Error(), "over 2048 bytes besides") {
			t.Errorf("%s: got %.200v", name, err)
		}
	}
}

func TestALongFileOfFewSettingsIsRead(t *testing.T) {
	if _, err := load(t, strings.Repeat("# a = [1, 2]\n \t\n", 60_000)+sample); err != nil {
		t.Error(err)
	}
	for _, quote := range []string{`"`, `"""`} {
		if _, err := load(t, "socket = "+quote+strings.Repeat(` \"`, 300_000)); err == nil || !strings.Contains(err.Error(), "line 1") {
			t.Errorf("an endless string gives %.200v", err)
		}
	}
}

func TestAKeyInTheFileIsNotRepeated(t *testing.T) {
	digits := strings.Repeat("a1", 32)
	for _, text := range []string{"key = " + digits, digits + " = 1", "addr = '" + digits + "'"} {
		if _, err := load(t, text); err == nil || strings.Contains(err.Error(), digits) {
			t.Errorf("got %v", err)
		}
	}
}
