// Package tableio moves tables to and from lines of text.
package tableio

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"unicode"
	"unicode/utf8"

	"github.com/midplane-net/midplane/table"
)

// A verb is the first word of a line.
type verb string

const (
	put    verb = "put"
	remove verb = "delete"
	begin  verb = "begin"
	end    verb = "end"
	synced verb = "synced" // says nothing to a writer, but lets it read what a watcher prints
	blank  verb = ""
)

// maxLine holds the largest key and value, with every byte escaped.
const maxLine = 5 * table.MaxValue

// A line is a verb, and for put and delete its change.
type line struct {
	verb   verb
	change table.Change
}

// parse returns a line that may share the bytes of text.
func parse(text []byte) (l line, err error) {
	if len(text) > maxLine {
		return l, fmt.Errorf("longer than %d bytes: a key has at most %d, and a value %d", maxLine, table.MaxKey, table.MaxValue)
	}
	text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))) // each of several joined files may have one
	if !utf8.Valid(text) || bytes.ContainsFunc(text, func(r rune) bool { return r != '\t' && unicode.IsControl(r) }) {
		return l, errors.New(`a control character, or a byte that is not UTF-8: escape it within quotes, as in "\xff"`)
	}
	first, rest := cutWord(text)
	switch l.verb = verb(first); l.verb {
	case put:
		if l.change.Key, rest, err = cutField("key", rest, cutWord); err == nil {
			l.change.Value, rest, err = cutField("value", rest, cutAll)
		}
	case remove:
		l.change.Deleted = true
		l.change.Key, rest, err = cutField("key", rest, cutWord)
	case begin, end, synced, blank:
	default:
		err = fmt.Errorf("%.40q is not put, delete, begin or end", first)
	}
	if err == nil && len(rest) > 0 {
		err = fmt.Errorf("%.40q is too much for %s", rest, l.verb)
	}
	return l, err
}

func cutWord(text []byte) (word, rest []byte) {
	if i := bytes.IndexFunc(text, unicode.IsSpace); i >= 0 {
		return text[:i], bytes.TrimSpace(text[i:])
	}
	return text, nil
}

func cutAll(text []byte) (all, rest []byte) { return text, nil }

func cutField(what string, text []byte, cutPlain func([]byte) (_, _ []byte)) (field, rest []byte, err error) {
	if len(text) == 0 {
		return nil, nil, fmt.Errorf(`no %s: an empty one is ""`, what)
	}
	if !isQuote(text[0]) {
		field, rest = cutPlain(text)
		return field, rest, nil
	}
	quoted, err := strconv.QuotedPrefix(string(text))
	glued, rest := cutWord(text[len(quoted):])
	if err != nil || len(glued) > 0 {
		return nil, nil, fmt.Errorf("the %s begins with a quote, but is no string as in Go", what)
	}
	unquoted, err := strconv.Unquote(quoted)
	return []byte(unquoted), rest, err
}

func isQuote(char byte) bool { return char == '"' || char == '`' }

// appendChange appends the line that [parse] reads as that change.
func appendChange(text []byte, c table.Change) []byte {
	if c.Deleted {
		return append(appendField(append(text, remove...), c.Key), '\n')
	}
	return append(appendField(appendField(append(text, put...), c.Key), c.Value), '\n')
}

func appendField(text, field []byte) []byte {
	odd := func(r rune) bool { return r == ' ' || r == utf8.RuneError || !strconv.IsPrint(r) }
	if text = append(text, ' '); len(field) == 0 || isQuote(field[0]) || bytes.ContainsFunc(field, odd) {
		return strconv.AppendQuote(text, string(field))
	}
	return append(text, field...)
}
