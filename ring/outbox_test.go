package ring

import (
	"bytes"
	"runtime"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func TestAnOutboxCarriesWhatIsPublished(t *testing.T) {
	const size = 32
	rapid.Check(t, func(t *rapid.T) {
		outbox := NewOutbox(size)
		w, r := Writer{Outbox: outbox}, Reader{Outbox: outbox, Shared: rapid.Bool().Draw(t, "shared")}
		var unpublished, unread []byte
		unreleased, shut := 0, false
		t.Repeat(map[string]func(*rapid.T){
			"write": func(t *rapid.T) {
				b := rapid.SliceOfN(rapid.Byte(), 0, size+1).Draw(t, "bytes")
				fits := unreleased+len(unread)+len(unpublished)+len(b) <= size
				if w.Written()+uint64(len(b)) <= w.Limit() != fits {
					t.Fatalf("the limit is %d at %d", w.Limit(), w.Written())
				}
				if !fits {
					return
				}
				if room := w.Contiguous(len(b)); room != nil && rapid.Bool().Draw(t, "in place") {
					w.Advance(copy(room, b))
				} else {
					w.Write(b)
				}
				unpublished = append(unpublished, b...)
			},
			"publish": func(t *rapid.T) {
				if w.Publish() == shut {
					t.Fatalf("Publish is %v", shut)
				}
				if !shut {
					unread = append(unread, unpublished...)
				}
				unpublished = nil
			},
			"read": func(t *rapid.T) {
				scratch := make([]byte, rapid.IntRange(0, size).Draw(t, "room"))
				got := r.Peek(scratch)
				if !bytes.Equal(got, unread[:min(len(unread), len(scratch))]) || r.Shared && len(got) > 0 && &got[0] != &scratch[0] {
					t.Fatalf("got %v of %v", got, unread)
				}
				r.Skip(len(got))
				unread, unreleased = unread[len(got):], unreleased+len(got)
			},
			"release": func(t *rapid.T) {
				if r.Release() != (unreleased > 0) {
					t.Fatalf("Release is wrong about %d bytes", unreleased)
				}
				unreleased = 0
			},
			"ring": func(t *rapid.T) {
				n := rapid.IntRange(1, size).Draw(t, "at")
				if early := len(unread) < n; r.RingAt(n) != early || w.BellRung() == early {
					t.Fatalf("the bell is wrong with %d bytes", len(unread))
				}
			},
			"shut": func(t *rapid.T) {
				if rapid.IntRange(0, 9).Draw(t, "chance") == 9 {
					r.Shut()
					shut = true
				}
			},
			"": func(t *rapid.T) {
				if !r.Refresh() || r.Len() != len(unread) {
					t.Fatalf("%d bytes are unread, want %d", r.Len(), len(unread))
				}
			},
		})
	})
}

func TestNoWriterLeadsTheReaderAstray(t *testing.T) {
	const size = 32
	rapid.Check(t, func(t *rapid.T) {
		r := Reader{Outbox: NewOutbox(size), Shared: true}
		heads := rapid.OneOf(rapid.Uint64Range(0, 4*size), rapid.Uint64())
		for _, head := range rapid.SliceOf(heads).Draw(t, "heads") {
			r.head.Store(head)
			r.tail.Store(^head)
			before := r.Len()
			if ok := r.Refresh(); r.Len() < before || r.Len() > size || !ok && r.Len() != before {
				t.Fatalf("%d unread bytes became %d, and Refresh is %v", before, r.Len(), ok)
			}
			r.Skip(len(r.Peek(make([]byte, 2*size))) / 2)
		}
		if r.Shut(); r.Len() < 0 || r.Len() > size {
			t.Fatalf("%d bytes are unread at the end", r.Len())
		}
	})
}

func TestShuttingAnOutboxFixesItsEndExactly(t *testing.T) {
	for limit := range 200 {
		outbox := NewOutbox(64)
		w, r := Writer{Outbox: outbox}, Reader{Outbox: outbox}
		var writer sync.WaitGroup
		published, read := 0, 0
		writer.Go(func() {
			for ; ; published++ {
				for w.Written() == w.Limit() {
					runtime.Gosched()
				}
				if w.Write([]byte{byte(published)}); !w.Publish() {
					return
				}
			}
		})
		for more := true; more; runtime.Gosched() {
			if more = read < limit; !more {
				r.Shut()
			}
			r.Refresh()
			for _, b := range r.Peek(make([]byte, 64)) {
				if b != byte(read) {
					t.Errorf("byte %d is %d", read, b)
				}
				read++
				r.Skip(1)
			}
			r.Release()
		}
		if writer.Wait(); read != published {
			t.Fatalf("%d bytes were published, and %d read", published, read)
		}
	}
}
