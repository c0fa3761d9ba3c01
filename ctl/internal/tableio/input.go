package tableio

import (
	"bufio"
	"errors"
	"io"
	"iter"
	"os"

	"golang.org/x/sys/unix"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// lines yields each line, valid until the next. Of one past maxLine it keeps only
// enough to tell. An error is the last item.
func lines(input io.Reader) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		reader := bufio.NewReader(transform.NewReader(input, unicode.BOMOverride(transform.Nop)))
		var text []byte
		for {
			piece, err := reader.ReadSlice('\n')
			if len(text) <= maxLine {
				text = append(text, piece...)
			}
			switch {
			case errors.Is(err, bufio.ErrBufferFull):
			case err != nil && !errors.Is(err, io.EOF):
				yield(nil, err)
				return
			case !yield(text, nil) || err != nil:
				return
			default:
				text = text[:0]
			}
		}
	}
}

// awaitInput returns once a read would not block, if that can be told.
func awaitInput(input io.Reader) {
	for file, again := input.(*os.File); again; {
		_, err := unix.Poll([]unix.PollFd{{Fd: int32(file.Fd()), Events: unix.POLLIN}}, -1)
		again = errors.Is(err, unix.EINTR) // the read meets any other error
	}
}
