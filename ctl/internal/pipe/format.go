// Package pipe moves messages between byte streams and midplane's handles.
package pipe

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"iter"
	"os"
	"slices"
	"strconv"

	"github.com/midplane-net/midplane"
)

// A Format says how messages lie in a byte stream.
type Format string

// The formats.
const (
	// Lines end in LF or CRLF, which is no part of the message. The last one
	// needs neither. A message of several lines is written as one, quoted as in Go.
	Lines Format = "lines"
	// Length puts four bytes of length, big-endian, before each message.
	Length Format = "length"
	// Raw has no boundaries: a message is whatever could be read.
	Raw Format = "raw"
)

// MarshalText returns the format's name.
func (f Format) MarshalText() ([]byte, error) { return []byte(f), nil }

// UnmarshalText reads a format's name.
func (f *Format) UnmarshalText(text []byte) error {
	if !slices.Contains([]Format{Lines, Length, Raw}, Format(text)) {
		return errors.New("choose lines, length or raw")
	}
	*f = Format(text)
	return nil
}

const (
	lengthSize = 4
	readSize   = 256 << 10
	// rawSize keeps raw messages on the API's fastest path, and within a datagram.
	rawSize = 1024
)

var errTooLong = fmt.Errorf("longer than the largest message, %d bytes: split it, or use --format raw", midplane.MaxMessage)

// Read yields each message as soon as it is whole, and reads as much at a time
// as there is. A message is valid until the next. An error is the last item.
func (f Format) Read(r io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		scanner := bufio.NewScanner(r)
		scanner.Buffer(make([]byte, readSize), midplane.MaxMessage+lengthSize+1)
		unit, split := "message", splitRaw
		switch f {
		case Lines:
			unit, split = "line", splitLines
		case Length:
			split = splitLength
		case Raw:
		}
		scanner.Split(func(data []byte, atEOF bool) (int, []byte, error) {
			return split(data, atEOF && scanner.Err() == nil) // a failed read ends no line
		})
		number := 1
		for ; scanner.Scan(); number++ {
			if !yield(scanner.Bytes(), nil) {
				return
			}
		}
		if err := scanner.Err(); err != nil {
			yield(nil, fmt.Errorf("%s %d of the input: %w", unit, number, err))
		}
	}
}

func splitLines(data []byte, atEOF bool) (int, []byte, error) {
	advance, line, err := bufio.ScanLines(data, atEOF)
	if len(line) > midplane.MaxMessage || advance == 0 && len(data) > midplane.MaxMessage+len("\r") {
		return 0, nil, errTooLong
	}
	return advance, line, err
}

func splitLength(data []byte, atEOF bool) (int, []byte, error) {
	if len(data) >= lengthSize {
		length := binary.BigEndian.Uint32(data)
		if length > midplane.MaxMessage {
			return 0, nil, errTooLong
		}
		if end := lengthSize + int(length); end <= len(data) {
			return end, data[lengthSize:end], nil
		}
	}
	if atEOF && len(data) > 0 {
		return 0, nil, errors.New("the input ends inside it")
	}
	return 0, nil, nil
}

func splitRaw(data []byte, _ bool) (int, []byte, error) {
	if len(data) == 0 {
		return 0, nil, nil
	}
	size := min(len(data), rawSize)
	return size, data[:size], nil
}

// Append appends a message to a byte stream. It quotes one that would be read as
// several lines, and reports that.
func (f Format) Append(stream, message []byte) (_ []byte, quoted bool) {
	switch line := bytes.TrimSuffix(message, []byte("\n")); {
	case f == Length:
		return append(binary.BigEndian.AppendUint32(stream, uint32(len(message))), message...), false
	case f == Raw:
		return append(stream, message...), false
	case bytes.IndexByte(line, '\n') >= 0:
		return append(strconv.AppendQuote(stream, string(message)), '\n'), true
	default:
		return append(append(stream, line...), '\n'), false
	}
}

// Files yields each file as one message, valid until the next. An error is the
// last item.
func Files(paths []string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var content bytes.Buffer
		for _, path := range paths {
			content.Reset()
			if err := readFile(&content, path); err != nil {
				yield(nil, err)
				return
			}
			if !yield(content.Bytes(), nil) {
				return
			}
		}
	}
}

func readFile(content *bytes.Buffer, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	size, err := content.ReadFrom(io.LimitReader(file, midplane.MaxMessage+1))
	if size > midplane.MaxMessage {
		return fmt.Errorf("%s: %w", path, errTooLong)
	}
	return err
}
