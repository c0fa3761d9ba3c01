package ipc

import (
	"errors"
	"fmt"
	"os"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/ring"
)

// A region is memory that two processes share.
//
// It is mapped over a Go allocation, and detach puts private memory back in one
// step. So the addresses stay valid for as long as anything points to them: an
// application cannot fault on a message that it kept or a handle that it raced
// to close, and neither can the engine on the queue of a client that has gone.
type region struct{ bytes []byte }

// attached keeps the collector from reusing memory that is still shared.
var attached sync.Map

const readWrite = unix.PROT_READ | unix.PROT_WRITE

// newRegion returns a region and a file with which to map it. Nobody can shrink
// the file, which would make the region fault.
func newRegion(size int) (*region, *os.File, error) {
	fd, err := unix.MemfdCreate("midplane", unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, nil, fmt.Errorf("midplane: make shared memory: %w", err)
	}
	file := os.NewFile(uintptr(fd), "shared memory")
	var r *region
	if err = file.Truncate(int64(wholePages(size))); err == nil {
		_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_SHRINK|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	}
	if err == nil {
		r, err = mapRegion(file, size)
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, fmt.Errorf("midplane: make shared memory: %w", err)
	}
	return r, file, nil
}

func wholePages(size int) int { return (size + os.Getpagesize() - 1) &^ (os.Getpagesize() - 1) }

func mapRegion(file *os.File, size int) (*region, error) {
	size, page := wholePages(size), os.Getpagesize()
	room := make([]byte, size+page)
	skip := int(-uintptr(unsafe.Pointer(&room[0])) & uintptr(page-1))
	r := &region{room[skip : skip+size : skip+size]}
	attached.Store(r, nil)
	if err := r.replace(int(file.Fd()), unix.MAP_SHARED, nil); err != nil {
		attached.Delete(r)
		return nil, err
	}
	return r, nil
}

func (r *region) start() unsafe.Pointer { return unsafe.Pointer(&r.bytes[0]) }

// detach ends the sharing. The region then holds zeros, and whatever fill, if
// it is not nil, wrote to its replacement. If the kernel has no memory for that,
// the region stays as it is for good, and detach returns false.
func (r *region) detach(fill func(replacement *region)) bool {
	if r.replace(-1, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS, fill) != nil {
		return false
	}
	attached.Delete(r)
	return true
}

// replace makes a mapping aside, and moves it into place.
func (r *region) replace(fd, flags int, fill func(replacement *region)) error {
	size := uintptr(len(r.bytes))
	aside, err := unix.MmapPtr(fd, 0, nil, size, readWrite, flags)
	if err != nil {
		return os.NewSyscallError("mmap", err)
	}
	if fill != nil {
		fill(&region{unsafe.Slice((*byte)(aside), size)})
	}
	// MremapPtr would make a pointer into the heap from an integer, which -race forbids.
	_, _, errno := unix.Syscall6(unix.SYS_MREMAP, uintptr(aside), size, size, unix.MREMAP_MAYMOVE|unix.MREMAP_FIXED, uintptr(r.start()), 0)
	if errno != 0 {
		return errors.Join(os.NewSyscallError("mremap", errno), unix.MunmapPtr(aside, size))
	}
	return nil
}

// What lies in regions. None of it holds a pointer.
const (
	signalsSize     = int(unsafe.Sizeof(signals{}))
	inboxSize       = int(unsafe.Sizeof(inbox{}))
	outboxWords     = int(unsafe.Sizeof(ring.OutboxWords{}))
	checkpointsSize = int(unsafe.Sizeof(control.Checkpoints{}))
)

func (r *region) signals() *signals { return (*signals)(r.start()) }

func (r *region) inbox() *inbox { return (*inbox)(r.start()) }

// A layout is that of a sender's region: the outbox's words, its ring, the checkpoints,
// and its preface.
type layout struct{ ring, preface int }

func (l layout) size() int { return outboxWords + l.ring + checkpointsSize + l.preface }

func (l layout) outbox(r *region) ring.Outbox {
	return ring.Outbox{
		OutboxWords: (*ring.OutboxWords)(r.start()),
		Bytes:       r.bytes[outboxWords:][:l.ring:l.ring], Preface: r.bytes[l.size()-l.preface : l.size()],
	}
}

// reader returns the reading side of the outbox, which its writer cannot mislead.
func (l layout) reader(r *region) ring.Reader { return ring.Reader{Outbox: l.outbox(r), Shared: true} }

// checkpoints are only written by the daemon, so no client can mislead it there.
func (l layout) checkpoints(r *region) *control.Checkpoints {
	return (*control.Checkpoints)(unsafe.Pointer(&r.bytes[outboxWords+l.ring]))
}

// yield lets the other process run, in case the two share a core.
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) }
