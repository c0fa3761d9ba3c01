package config

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
)

// textOrSpace matches a comment, a string of each of TOML's four kinds, or one space.
// A string need not be closed, or each later match would first look for its end.
var textOrSpace = regexp.MustCompile(`#.*|"""(?s:\\.?|[^\\])*?(?:"{3,5}|$)|'''(?s:.)*?(?:'{3,5}|$)|"(?:\\.|[^"\\\n])*"?|'[^'\n]*'?|\p{Zs}`)

// syntaxSize counts the bytes that are neither comment, string nor space.
func syntaxSize(text []byte) (size int) {
	for word := range bytes.FieldsSeq(textOrSpace.ReplaceAll(text, nil)) {
		size += len(word)
	}
	return size
}

// plainSpaces replaces the no-break and other spaces that web pages bring along,
// since nobody can see them. Strings stay as they are.
func plainSpaces(text []byte) []byte {
	return textOrSpace.ReplaceAllFunc(text, func(match []byte) []byte {
		if first, _ := utf8.DecodeRune(match); unicode.Is(unicode.Zs, first) {
			return []byte(" ")
		}
		return match
	})
}

// checkSyntax names the line and the cause of the first thing that is not TOML.
func checkSyntax(path string, text []byte) error {
	bad, ok := errors.AsType[*toml.DecodeError](toml.Unmarshal(text, new(map[string]any)))
	if !ok {
		return nil
	}
	line, column := bad.Position()
	return lineError(path, line, explain(bad, bytes.Split(text, []byte("\n"))[line-1], column))
}

// bareValue matches a line up to a value that is not in quotes.
var bareValue = regexp.MustCompile(`^[^"'#=]+=[\s\[]*([^"'\[\]#,\s][^"'\]#,\r]*)`)

// explain says what is wrong at a column. The parser sees single bytes, and so
// calls most characters by the wrong name.
func explain(bad error, line []byte, column int) error {
	rest, bare := line[column-1:], bareValue.FindSubmatch(line)
	says := func(words string) bool { return strings.Contains(bad.Error(), words) }
	atEnd := len(rest) == 0 || string(rest) == "\r"
	switch r, size := utf8.DecodeRune(rest); {
	case says("already"):
		return fmt.Errorf("%w: write each setting once", bad)
	case atEnd && says("string"):
		return errors.New(`the string has no closing quote: end it with the plain " or ' that it begins with`)
	case atEnd && says("start of value"):
		return errors.New("the setting has no value: give one, or remove the line")
	case bytes.HasPrefix(rest, []byte("```")):
		return errors.New("``` is a Markdown code fence: remove the line")
	case r == '\r' && !atEnd:
		return errors.New("a line ends in a carriage return alone: save the file with LF or CRLF line ends")
	case r == utf8.RuneError && size == 1:
		return fmt.Errorf("the byte %#x is not UTF-8: save the file as UTF-8", rest[0])
	case !unicode.IsPrint(r) && r != '\r' && r != '\t':
		return fmt.Errorf("there is an invisible character, %U: delete it, or type the line again", r)
	case size > 1 && unicode.Is(unicode.Quotation_Mark, r):
		return fmt.Errorf(`%c is a typographic quotation mark: write " instead`, r)
	case size > 1:
		return fmt.Errorf("%c (%U) is not ASCII, which is all that may stand outside quotes: type it again, or put the value in quotes", r, r)
	case bare != nil:
		return fmt.Errorf("the value needs quotes: write %q", bytes.TrimSpace(bare[1]))
	}
	return fmt.Errorf(`%w; write each setting as in addr = "1.2.1"`, bad)
}
