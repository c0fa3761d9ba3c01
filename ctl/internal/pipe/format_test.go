package pipe

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"

	"pgregory.net/rapid"

	"github.com/midplane-net/midplane"
)

func readAll(f Format, r io.Reader) (messages []string, err error) {
	for message, err := range f.Read(r) {
		if err != nil {
			return messages, err
		}
		messages = append(messages, string(message))
	}
	return messages, nil
}

func TestLines(t *testing.T) {
	for input, want := range map[string][]string{
		"":             nil,
		"\n":           {""},
		"a\nb":         {"a", "b"},
		"a\r\n\r\nb\n": {"a", "", "b"},
		"a\rb\x00\n":   {"a\rb\x00"},
	} {
		if got, err := readAll(Lines, iotest.OneByteReader(strings.NewReader(input))); err != nil || !slices.Equal(got, want) {
			t.Errorf("%q: got %q, %v, want %q", input, got, err, want)
		}
	}
}

func TestEachMessageIsWrittenAsOneLine(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		message := string(rapid.SliceOf(rapid.SampledFrom([]byte("a\n\r\\\"\x00\xff"))).Draw(t, "message"))
		written, _ := Lines.Append(nil, []byte(message))
		line, rest, ended := strings.Cut(string(written), "\n")
		if !ended || rest != "" {
			t.Fatalf("%q was written as %q and %q", message, line, rest)
		}
		if text := strings.TrimSuffix(message, "\n"); !strings.Contains(text, "\n") {
			if line != text {
				t.Errorf("%q was changed to %q", message, line)
			}
		} else if unquoted, err := strconv.Unquote(line); err != nil || unquoted != message {
			t.Errorf("%q was quoted as %s: %v", message, line, err)
		}
	})
}

func TestTheLargestMessageAndOneByteMore(t *testing.T) {
	largest := strings.Repeat("x", midplane.MaxMessage)
	for format, input := range map[Format]string{
		Lines:  largest + "\r\n" + largest + "x\n",
		Length: "\x01\x00\x00\x00" + largest + "\x01\x00\x00\x01",
	} {
		got, err := readAll(format, strings.NewReader(input))
		if len(got) != 1 || got[0] != largest || !errors.Is(err, errTooLong) || !strings.Contains(err.Error(), " 2 of the input") {
			t.Errorf("%s: got %d messages, %v", format, len(got), err)
		}
	}
}

func TestHalfAMessageIsNeverSent(t *testing.T) {
	for format, input := range map[Format]io.Reader{
		Lines:  io.MultiReader(strings.NewReader("a\nhal"), iotest.ErrReader(io.ErrClosedPipe)),
		Length: strings.NewReader("\x00\x00\x00\x01a\x00\x00\x00\x04hal"),
	} {
		if got, err := readAll(format, input); err == nil || !slices.Equal(got, []string{"a"}) {
			t.Errorf("%s: got %q, %v", format, got, err)
		}
	}
}

func TestBinaryFormatsKeepEveryByte(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var want []string
		var framed []byte
		for _, message := range rapid.SliceOf(rapid.SliceOfN(rapid.Byte(), 0, 3*rawSize)).Draw(t, "messages") {
			want = append(want, string(message))
			framed, _ = Length.Append(framed, message)
		}
		if got, err := readAll(Length, iotest.HalfReader(bytes.NewReader(framed))); err != nil || !slices.Equal(got, want) {
			t.Errorf("length: got %q, %v", got, err)
		}
		if got, err := readAll(Raw, bytes.NewReader(framed)); err != nil || strings.Join(got, "") != string(framed) {
			t.Errorf("raw: got %q, %v", got, err)
		}
	})
}
