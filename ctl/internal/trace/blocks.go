package trace

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
)

// maxPacket is far above any snapshot length that capture programs use.
const maxPacket = 1 << 20

// A pcapng block begins with its type and its length.
const (
	sectionMagic   = "\n\r\r\n"
	bigEndianMagic = "\x1a\x2b\x3c\x4d"
	shortestBlock  = 12
	longestHeader  = 24
)

// packetLengthAt says where the blocks that hold a packet have its length, by type.
var packetLengthAt = map[uint32]int{2: 20, 3: 8, 6: 20}

// A blockReader passes a pcapng file on, and checks each block's lengths first.
// pcapgo would allocate whatever they say, and take a block that is cut short for
// the end of the file.
type blockReader struct {
	file  *bufio.Reader
	order binary.ByteOrder // of the section
	left  uint32           // of the block
}

func (b *blockReader) Read(p []byte) (int, error) {
	if b.left == 0 {
		if err := b.begin(); err != nil {
			return 0, err
		}
	}
	n, err := b.file.Read(p[:min(uint32(len(p)), b.left)])
	if b.left -= uint32(n); errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (b *blockReader) begin() error {
	header, err := b.file.Peek(longestHeader)
	switch {
	case len(header) == 0:
		return err
	case len(header) < shortestBlock:
		return io.ErrUnexpectedEOF
	case string(header[:4]) != sectionMagic:
	case string(header[8:12]) == bigEndianMagic:
		b.order = binary.BigEndian
	default:
		b.order = binary.LittleEndian
	}
	length := b.order.Uint32(header[4:])
	if length < shortestBlock {
		return fmt.Errorf("a block claims to be %d bytes long", length)
	}
	if at, ok := packetLengthAt[b.order.Uint32(header)]; ok && len(header) >= at+4 {
		if size := b.order.Uint32(header[at:]); size > maxPacket {
			return fmt.Errorf("it claims to be %d bytes long, where the limit is %d", size, maxPacket)
		}
	}
	b.left = length
	return nil
}
