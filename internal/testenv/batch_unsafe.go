package testenv

import (
	"unsafe"

	"golang.org/x/sys/unix"
)

// A batch is frames as sendmmsg takes them.
type batch []struct {
	unix.Msghdr
	_ uint32 // the kernel writes the length sent
}

func newBatch(frames [][]byte) batch {
	b := make(batch, len(frames))
	for i, frame := range frames {
		b[i].Iov = &unix.Iovec{Base: unsafe.SliceData(frame)}
		b[i].Iov.SetLen(len(frame))
		b[i].SetIovlen(1)
	}
	return b
}

func (b batch) send(fd int) error {
	for len(b) > 0 {
		switch n, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(fd), uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0); errno {
		case 0:
			b = b[n:]
		case unix.ENOBUFS: // the frame was dropped, which a real cable keeps to itself
			b = b[1:]
		case unix.EINTR:
		default:
			return errno
		}
	}
	return nil
}
