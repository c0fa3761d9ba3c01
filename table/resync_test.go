package table

import (
	"context"
	"encoding/json"
	"errors"
	"testing"
)

func TestResyncGoesBeyondWhatWasSetAsideBeforeAGap(t *testing.T) {
	w, f := newWriter(t), newFollower(t)
	must(t, w.Put([]byte("first"), nil))
	f.take(w.nextPart())
	fill(t, w, "missed")
	f.doubt()
	if must(t, f.catchUp(t.Context(), w.copy.call)); !f.equals(w) {
		t.Errorf("the copy has %d of %d entries", f.store.Len, w.Len())
	}
}

func TestResyncBeginsAgainIfDeletionsAreForgottenMeanwhile(t *testing.T) {
	w, f := newWriter(t), newFollower(t)
	fill(t, w, "key")
	fetches := 0
	must(t, f.catchUp(t.Context(), func(ctx context.Context, room, request []byte) ([]byte, error) {
		if isFetch(request) {
			if fetches++; fetches == 2 {
				must(t, w.Delete([]byte("key0")))
				forgetDeletions(t, w)
			}
		}
		return w.copy.call(ctx, room, request)
	}))
	if !f.equals(w) || f.resyncs != 2 {
		t.Errorf("after %d resyncs the copy has %d entries, want 2 and %d", f.resyncs, f.store.Len, w.Len())
	}
}

func isFetch(request []byte) bool {
	var q question
	return json.Unmarshal(request, &q) == nil && q.About == aboutPart
}

func TestBatchIsInOneCallWhenOnlyASweepMakesItsDeletion(t *testing.T) {
	w, f := newWriter(t), newFollower(t)
	calls := map[string]int{} // in which each key has last come
	count := 0
	app := f.attach(func(changes []Change) error {
		count++
		for _, c := range changes {
			calls[string(c.Key)] = count
		}
		return nil
	}, nil)
	catchUp := func() {
		must(t, f.catchUp(t.Context(), w.copy.call))
		for app.pending() && app.collect() {
			app.conclude(app.call())
		}
	}
	must(t, w.Put([]byte("old"), nil))
	catchUp()
	must(t, w.Write(Change{Key: []byte("new")}, Change{Key: []byte("old"), Deleted: true}))
	fill(t, w, "more")
	forgetDeletions(t, w)
	fill(t, w, "yet more")
	if catchUp(); f.has("old") || calls["old"] != calls["new"] {
		t.Errorf("the keys came in these calls: %v", calls)
	}
}

func TestCopyTakesNoMoreOnceItHasAnsweredTheNextWriter(t *testing.T) {
	w, f := newWriter(t), newFollower(t)
	must(t, f.catchUp(t.Context(), w.copy.call))
	must(t, w.Put([]byte("late"), nil))
	_, err := askState(t.Context(), f.call, question{Term: 2})
	must(t, err)
	if f.take(w.nextPart()); f.has("late") {
		t.Error("it has an entry that the next writer cannot know of")
	}
	if must(t, f.catchUp(t.Context(), w.copy.call)); !f.equals(w) {
		t.Error("it does not follow a writer that has stayed after all")
	}
}

func TestCopyInTheMiddleOfAResyncRanksByWhatItMayHave(t *testing.T) {
	w, behind, ahead := newWriter(t), newFollower(t), newFollower(t)
	must(t, behind.catchUp(t.Context(), w.copy.call))
	fill(t, w, "key")
	must(t, ahead.hold(func(yield func(key, value []byte) bool) { yield([]byte("held"), nil) }))
	fetches, lost := 0, errors.New("the writer has died")
	if err := ahead.catchUp(t.Context(), func(ctx context.Context, room, request []byte) ([]byte, error) {
		if isFetch(request) {
			if fetches++; fetches > 1 {
				return nil, lost
			}
		}
		return w.copy.call(ctx, room, request)
	}); !errors.Is(err, lost) {
		t.Fatal(err)
	}
	if a, b := ahead.state(), behind.state(); !ahead.has("key0") || a.Usable || rank(&a, &b) <= 0 {
		t.Errorf("%+v does not rank above %+v", a, b)
	}
}

func TestBatchIsTornUntilTheLastWriteOfItsKeysHasCome(t *testing.T) {
	for _, way := range []string{"the group", "a fetch"} {
		w, f := newWriter(t), newFollower(t)
		app := f.attach(func([]Change) error { return nil }, nil)
		must(t, f.catchUp(t.Context(), w.copy.call))
		large := make([]byte, fetchSize) // which ends a part
		next := func() {
			part := w.nextPart()
			if way == "a fetch" {
				part = w.copy.fetch(nil, &question{After: f.source.cursor.Version}, new(sieve))
			}
			f.take(part)
		}
		must(t, errors.Join(w.Write(Change{Key: []byte("a")}, Change{Key: []byte("b")}), w.Put([]byte("1"), large), w.Put([]byte("b"), []byte("2"))))
		next()
		must(t, errors.Join(w.Put([]byte("2"), large), w.Put([]byte("b"), []byte("3"))))
		if next(); !f.has("a") || f.has("b") || app.pending() {
			t.Errorf("by %s: has a %t, has b %t, may show them %t; want just a, and to wait", way, f.has("a"), f.has("b"), app.pending())
		}
		if next(); !app.pending() {
			t.Errorf("by %s: the batch is held back although it is whole", way)
		}
	}
}

func TestReaderThatOutranTheTakeoverKeepsWhatItHasUntilAListing(t *testing.T) {
	first, behind, ahead := newWriter(t), newFollower(t), newFollower(t)
	must(t, first.Put([]byte("deleted"), nil))
	must(t, behind.catchUp(t.Context(), first.copy.call))
	next := &Writer{view: view{newCopy(t)}, base: base{Reached: behind.state().Reached}}
	next.begin(reign{Lineage: 1, Listed: 1, Generation: 2, Term: 2}) // as if it had had the key, and deleted it
	must(t, first.Put([]byte("late"), nil))
	must(t, ahead.catchUp(t.Context(), first.copy.call))

	must(t, errors.Join(next.Put([]byte("new"), nil), behind.catchUp(t.Context(), next.copy.call), ahead.catchUp(t.Context(), next.copy.call)))
	if !behind.equals(next) || !ahead.has("late") || !ahead.has("new") {
		t.Fatalf("one is level: %v; the other has its own: %v", behind.equals(next), ahead.has("late"))
	}
	if must(t, errors.Join(next.Delete([]byte("deleted")), ahead.catchUp(t.Context(), next.copy.call))); ahead.has("deleted") {
		t.Error("it has kept what the writer has deleted")
	}
	listing := next.List()
	if must(t, errors.Join(next.Put([]byte("new"), nil), listing.Done(), ahead.catchUp(t.Context(), next.copy.call))); !ahead.equals(next) {
		t.Error("it has kept more after a listing")
	}
}

func TestDeletionFromBeforeTheReignSparesAReaderThatOutranIt(t *testing.T) {
	first, standby, ahead := newWriter(t), newFollower(t), newFollower(t)
	must(t, errors.Join(first.Put([]byte("key"), nil), standby.catchUp(t.Context(), first.copy.call)))
	must(t, errors.Join(first.Delete([]byte("key")), standby.catchUp(t.Context(), first.copy.call)))
	must(t, errors.Join(first.Put([]byte("key"), nil), ahead.catchUp(t.Context(), first.copy.call)))
	next := &Writer{view: view{standby.replica}, base: base{Reached: standby.state().Reached}}
	next.begin(reign{Lineage: 1, Listed: 1, Generation: 2, Term: 2})
	if must(t, ahead.catchUp(t.Context(), next.copy.call)); !ahead.has("key") {
		t.Error("it has lost a key that was put again after that deletion")
	}
}
