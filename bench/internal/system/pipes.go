package system

import (
	"bufio"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

const pipeBuffer = 64 << 10 // what a pipe holds by default

// A pipeEndpoint writes to midplanectl pub, or reads from midplanectl sub.
type pipeEndpoint struct {
	pub     *bufio.Writer
	sub     *bufio.Reader
	length  [4]byte
	message []byte
}

// openPipes passes one empty message, so that all are connected before the start.
func openPipes(job workload.Job) (workload.Endpoint, error) {
	e := &pipeEndpoint{}
	if !job.Sends() {
		cmd := midplanectl(job, "sub", "messages", "--format", "length")
		output, err := cmd.StdoutPipe()
		if err := errors.Join(err, startChild(cmd)); err != nil {
			return nil, err
		}
		e.sub = bufio.NewReaderSize(output, pipeBuffer)
		return e, e.Receive(func([]byte) bool { return false })
	}
	var members []string
	for _, member := range midplaneMembers(job) {
		members = append(members, member.String())
	}
	cmd := midplanectl(job, "pub", "messages", "--format", "length", "--members", strings.Join(members, ","))
	input, err := cmd.StdinPipe()
	if err := errors.Join(err, startChild(cmd)); err != nil {
		return nil, err
	}
	e.pub = bufio.NewWriterSize(input, pipeBuffer)
	return e, errors.Join(e.Send(nil), e.Push())
}

func (e *pipeEndpoint) Send(message []byte) error {
	binary.BigEndian.PutUint32(e.length[:], uint32(len(message)))
	_, _ = e.pub.Write(e.length[:]) // the next write has the same error
	_, err := e.pub.Write(message)
	return err
}

func (e *pipeEndpoint) Push() error { return e.pub.Flush() }

func (e *pipeEndpoint) Receive(handle func([]byte) bool) error {
	for {
		if _, err := io.ReadFull(e.sub, e.length[:]); err != nil {
			return err
		}
		size := int(binary.BigEndian.Uint32(e.length[:]))
		e.message = slices.Grow(e.message[:0], size)[:size]
		if _, err := io.ReadFull(e.sub, e.message); err != nil || !handle(e.message) {
			return err
		}
	}
}
