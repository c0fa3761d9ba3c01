package main

import (
	"bufio"
	"encoding/binary"
	"fmt"
	"io"
	"iter"
	"syscall"

	"golang.org/x/sys/unix"
)

const fpmAddress = "127.0.0.1:2620"

// fpmChanges yields the changes that zebra makes to its main table, and then an error.
func fpmChanges(zebra io.Reader) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		frames, ports := bufio.NewReader(zebra), portNames{}
		for {
			last, err := readFrame(frames)
			deleted := last.Header.Type == unix.RTM_DELROUTE
			var m message
			if deleted || last.Header.Type == unix.RTM_NEWROUTE {
				m, err = parseMessage(last.Data, ports)
			}
			if err != nil {
				yield(entry{}, err)
				return
			}
			if m.prefix.IsValid() && !yield(entry{Key: m.prefix, Value: m.route, Deleted: deleted}, nil) {
				return
			}
		}
	}
}

// readFrame returns the last netlink message of a frame. Zebra changes a route with a
// deletion and an addition in one frame, and no card must see the deletion.
func readFrame(r io.Reader) (last syscall.NetlinkMessage, err error) {
	const version, ofNetlink, headerSize = 1, 1, 4
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return last, err
	}
	size := binary.BigEndian.Uint16(header[2:])
	if header[0] != version || header[1] != ofNetlink || size < headerSize || size%4 != 0 {
		return last, fmt.Errorf("%x is not the header of an FPM frame of netlink", header)
	}
	body := make([]byte, size-headerSize)
	if _, err := io.ReadFull(r, body); err != nil {
		return last, err
	}
	messages, err := syscall.ParseNetlinkMessage(body)
	if len(messages) > 0 {
		last = messages[len(messages)-1]
	}
	return last, err
}
