package table

import (
	"context"
	"encoding/json"
	"sync/atomic"
	"testing"

	"github.com/midplane-net/midplane/table/internal/store"
)

// smallTable has the same log in every run, so that an input can name it.
func smallTable(t testing.TB) *Writer {
	w := newWriter(t)
	w.copy.log = 1
	must(t, w.Write(Change{Key: []byte("a"), Value: []byte("1")}, Change{Key: []byte("b")}))
	return w
}

func FuzzPart(f *testing.F) {
	w := smallTable(f)
	f.Add(w.nextPart())
	must(f, w.Write(Change{Key: []byte("a"), Deleted: true}, Change{Key: []byte("c"), Value: []byte("3")}))
	part := w.nextPart()
	for size := headerSize - 1; size <= len(part); size++ {
		f.Add(part[:size])
	}
	f.Fuzz(func(t *testing.T, part []byte) {
		w, reader := smallTable(t), newFollower(t)
		must(t, reader.catchUp(t.Context(), w.copy.call))
		reader.take(part)
		h, err := parseHeader(part)
		if err == nil {
			_, err = appendWrites(nil, &h, part)
		}
		if (err != nil || h.Log != w.copy.log) && !reader.equals(w) {
			t.Fatal("a malformed or stray part has changed the copy")
		}
		var digest uint64
		reader.entries(reader.store.Version, func(r store.Record) { digest += r.Hash() })
		if digest != reader.store.Digest {
			t.Fatal("the copy's digest is not that of its entries")
		}
		if must(t, reader.catchUp(t.Context(), w.copy.call)); err != nil && len(reader.aside) > 0 && h.From <= reader.source.cursor.Version {
			t.Fatal("a malformed part keeps the copy in a resync")
		}
	})
}

func FuzzQuestion(f *testing.F) {
	for _, q := range []question{
		{About: aboutState, Refusals: true},
		{About: aboutPart, Log: 1, Version: 9, Ranges: allRanges(), Prefix: []byte("a")},
		{About: aboutPart, Log: 1, After: 1<<64 - 1, Ranges: &ranges{Bits: 3, Steps: []byte{7, 0}}},
		{About: aboutPart, Log: 1},
		{About: aboutDigests, Log: 1, Version: 9, Ranges: &ranges{Bits: 4, Steps: []byte{1, 2}}, Fan: firstFan},
		{About: aboutDigests, Log: 1, Ranges: &ranges{Bits: -1}},
		{About: aboutDigests, Log: 1, Ranges: &ranges{Steps: []byte{0x80}}, Fan: 64},
	} {
		request, err := json.Marshal(q)
		must(f, err)
		f.Add(request)
	}
	f.Fuzz(func(t *testing.T, request []byte) {
		w := smallTable(t)
		before := *w.copy.store
		impatient, cancel := context.WithCancel(t.Context())
		cancel()
		reply, err := w.copy.call(impatient, nil, request)
		if after := w.copy.store; after.Version != before.Version || after.Digest != before.Digest {
			t.Fatal("a question has changed the table")
		}
		if err == nil && len(reply) > 8*maxDigests {
			t.Fatalf("a reply of %d bytes", len(reply))
		}
	})
}

func FuzzAnswer(f *testing.F) {
	f.Add(uint8(0), []byte(`{"Log":"x"}`))
	f.Add(uint8(1), []byte("too few digests"))
	f.Add(uint8(2), []byte("no part"))
	f.Add(uint8(2), []byte{})
	f.Fuzz(func(t *testing.T, which uint8, reply []byte) {
		const mostCalls = 16
		w, reader := smallTable(t), newFollower(t)
		w.copy.reign.Listed = 0
		must(t, reader.hold(func(yield func(key, value []byte) bool) { yield([]byte("held"), nil) }))
		var calls atomic.Int32
		err := reader.catchUp(t.Context(), func(ctx context.Context, room, request []byte) ([]byte, error) {
			switch n := int(calls.Add(1)) - 1; {
			case n == int(which):
				return reply, nil
			case n > mostCalls:
				return nil, errMalformed
			}
			return w.copy.call(ctx, room, request)
		})
		if err != nil && !reader.has("held") {
			t.Fatalf("a resync that fails with %q has taken an entry", err)
		}
	})
}
