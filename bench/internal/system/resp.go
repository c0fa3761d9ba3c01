package system

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"strconv"
)

// A redisConn speaks as much of RESP2 as the benchmark needs.
type redisConn struct {
	replies  *bufio.Reader
	commands *bufio.Writer
}

func newRedisConn(conn io.ReadWriter) *redisConn {
	const buffer = 64 << 10
	return &redisConn{bufio.NewReaderSize(conn, buffer), bufio.NewWriterSize(conn, buffer)}
}

func (c *redisConn) call(command string, words ...string) ([]byte, error) {
	arguments := make([][]byte, len(words))
	for i, word := range words {
		arguments[i] = []byte(word)
	}
	c.send(command, arguments...)
	return c.receive()
}

// send leaves its error, and the end of the command, for the next receive.
func (c *redisConn) send(command string, arguments ...[]byte) {
	encoded := appendBulk(appendLength(c.commands.AvailableBuffer(), '*', 1+len(arguments)), []byte(command))
	for _, argument := range arguments {
		encoded = appendBulk(encoded, argument)
	}
	_, _ = c.commands.Write(encoded)
}

func appendLength(b []byte, kind byte, length int) []byte {
	return append(strconv.AppendInt(append(b, kind), int64(length), 10), "\r\n"...)
}

func appendBulk(b, bulk []byte) []byte {
	return append(append(appendLength(b, '$', len(bulk)), bulk...), "\r\n"...)
}

// receive returns a string, or nil for none. Of a number it returns the digits, and of an
// array those of its length.
func (c *redisConn) receive() ([]byte, error) {
	if err := c.commands.Flush(); err != nil {
		return nil, err
	}
	line, err := c.replies.ReadSlice('\n')
	if err != nil {
		return nil, err
	}
	kind, text := line[0], bytes.TrimSpace(line[1:])
	if kind == '-' {
		return nil, fmt.Errorf("the server answered %q", text)
	} else if kind != '$' {
		return bytes.Clone(text), nil
	}
	length, err := strconv.Atoi(string(text))
	if err != nil || length < 0 {
		return nil, err
	}
	bulk := make([]byte, length+len("\r\n"))
	_, err = io.ReadFull(c.replies, bulk)
	return bulk[:length], err
}

func (c *redisConn) receiveNumber() (int, error) {
	digits, err := c.receive()
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(digits))
}

func (c *redisConn) receiveArray() ([][]byte, error) {
	length, err := c.receiveNumber()
	elements := make([][]byte, length)
	for i := 0; i < length && err == nil; i++ {
		elements[i], err = c.receive()
	}
	return elements, err
}
