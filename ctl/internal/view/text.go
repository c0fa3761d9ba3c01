// Package view turns what a node reports into text for people.
package view

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf8"

	"golang.org/x/term"
)

// Text makes a string that someone else chose safe to show on one line. Control
// characters and invalid UTF-8 become escapes, as in Go.
func Text(s string) string {
	var b strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if char := s[:size]; utf8.ValidString(char) && strconv.IsPrint(r) {
			b.WriteString(char)
		} else {
			quoted := strconv.Quote(char)
			b.WriteString(quoted[1 : len(quoted)-1])
		}
		s = s[size:]
	}
	return b.String()
}

// A Table is rows of aligned cells. Its zero value is empty.
type Table struct{ cells strings.Builder }

// Row adds a row. Every cell passes through [Text], and an empty one is a dash.
func (t *Table) Row(cells ...any) {
	for i, cell := range cells {
		if i > 0 {
			t.cells.WriteByte('\t')
		}
		t.cells.WriteString(cmp.Or(Text(fmt.Sprint(cell)), "-"))
	}
	t.cells.WriteByte('\n')
}

// AddCard adds the rows of one card's table behind its address. The first gives the heading.
func (t *Table) AddCard(card fmt.Stringer, its *Table) {
	heading, rows, _ := strings.Cut(its.cells.String(), "\n")
	if t.cells.Len() == 0 {
		t.cells.WriteString("CARD\t" + heading + "\n")
	}
	for row := range strings.Lines(rows) {
		t.cells.WriteString(card.String() + "\t" + row)
	}
}

func (t *Table) String() string {
	var aligned strings.Builder
	w := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	_, _ = io.WriteString(w, t.cells.String()) // a Builder never fails
	_ = w.Flush()
	return aligned.String()
}

// TerminalSize returns the size of the terminal that w is, if it is one.
func TerminalSize(w io.Writer) (columns, rows int, ok bool) {
	file, ok := w.(*os.File)
	if !ok {
		return 0, 0, false
	}
	columns, rows, err := term.GetSize(int(file.Fd()))
	return columns, rows, err == nil && columns > 0 && rows > 0
}

// IsTerminal reports whether w is one, even of no known size.
func IsTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// Progress returns a function that shows a line in place of the one before. An
// empty line clears it. A log gets one line a second instead.
func Progress(w io.Writer) func(line string) {
	if IsTerminal(w) {
		return func(line string) { _, _ = fmt.Fprint(w, "\r\x1b[K", line) }
	}
	var shown time.Time
	return func(line string) {
		if line != "" && time.Since(shown) >= time.Second {
			shown = time.Now()
			_, _ = fmt.Fprintln(w, line)
		}
	}
}

// orBlank leaves a zero value out of a table.
func orBlank[T comparable](value T) any {
	var zero T
	if value == zero {
		return ""
	}
	return value
}

// Direction names the way that a stream goes.
func Direction(outgoing bool) string {
	if outgoing {
		return "out"
	}
	return "in"
}

func upOrDown(up bool) string {
	if up {
		return "up"
	}
	return "down"
}
