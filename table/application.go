package table

import (
	"context"
	"fmt"
	"log/slog"
	"runtime/debug"
	"time"

	"github.com/midplane-net/midplane/table/internal/store"
)

const (
	maxCallChanges, maxCallBytes = 4096, 1 << 20
	// maxRefusals is how many refused keys a reader names. It counts them all.
	maxRefusals, maxReason = 4096, 256
	// staleTime lets a doubt pass unmentioned if it is settled at once, as at a switchover.
	staleTime = 2 * patience
)

// An application is a reader's function, and its own cursor in the copy's log. The copy
// never waits for it.
type application struct {
	copy    *replica
	apply   func([]Change) error
	onSync  func(bool)
	list    changeList
	reading store.Cursor // after the list

	// The rest is under the copy's mu.
	cursor   store.Cursor
	released uint64 // up to there no batch is torn
	// It has the table as of applied, and will have awaited next.
	applied, awaited mark
	level            bool // its last call brought it to a version that the writer had
	synced           bool
	staleAt          time.Time // once the copy is in doubt
	failure          error
	refused          map[string]string
}

func (c *replica) attach(apply func([]Change) error, onSync func(bool)) *application {
	c.app = &application{copy: c, apply: apply, onSync: onSync, refused: map[string]string{}}
	if held := c.store.Version; apply != nil {
		c.app.cursor.Version, c.store.Kept, c.store.Shown, c.store.Tracks = held, held, held, true
	}
	return c.app
}

// applied returns the latest version of the source that the copy's user has.
func (c *replica) applied() mark {
	if c.app == nil || c.app.apply == nil {
		return c.source.settled
	}
	c.app.advance()
	return c.app.applied
}

// synced reports whether the copy is level with a writer. Entries that the writer has
// not vouched for keep it from being so.
func (c *replica) synced() bool {
	return c.source.live && c.source.settled.log == c.source.log && !c.source.sweep && c.store.Foreign == 0
}

// advance moves the marks up. Only two are kept, however far behind the function is.
func (a *application) advance() {
	latest := a.copy.source.settled
	if a.cursor.IsExact() && a.cursor.Version >= latest.own {
		a.applied, a.awaited = latest, latest
	} else if a.cursor.IsExact() && a.cursor.Version >= a.awaited.own {
		a.applied, a.awaited = a.awaited, latest
	}
}

// isLevel reports whether a function that has come so far has just what the writer last had.
func (a *application) isLevel(at store.Cursor) bool {
	return a.copy.synced() && at.IsExact() && at.Version == a.copy.source.settled.own
}

// pending reports whether there are changes for the function.
func (a *application) pending() bool { return a.apply != nil && a.cursor.Version < a.released }

// news reports whether the application is to be told that it is synced, or stale.
func (a *application) news() bool {
	c := a.copy
	switch {
	case !a.synced:
		return c.synced() && (a.apply == nil && c.exact() || a.apply != nil && (a.level || a.isLevel(a.cursor)))
	case c.synced():
		a.staleAt = time.Time{}
	case a.staleAt.IsZero():
		a.staleAt = time.Now().Add(staleTime)
		time.AfterFunc(staleTime, func() {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.wake()
		})
	default:
		return !time.Now().Before(a.staleAt)
	}
	return false
}

func (a *application) run(ctx context.Context) error {
	c := a.copy
	for wait := firstRetry; ctx.Err() == nil; {
		var news bool
		if err := c.await(ctx, func() bool { news = a.news(); return news || a.pending() && a.collect() }); err != nil {
			return err
		}
		if news {
			a.tell()
			continue
		}
		c.mu.Unlock()
		err := a.call()
		if a.conclude(err); err == nil {
			wait = firstRetry
			continue
		}
		if wait == firstRetry && ctx.Err() == nil {
			slog.ErrorContext(ctx, "table: a reader's function has failed, and gets the changes again", "table", c.id.String(), "error", err)
		}
		sleep(ctx, wait)
		wait = min(2*wait, lastRetry)
	}
	return context.Cause(ctx)
}

// tell unlocks mu.
func (a *application) tell() {
	synced := !a.synced
	a.synced, a.level, a.staleAt = synced, false, time.Time{}
	a.copy.wake()
	if a.copy.mu.Unlock(); a.onSync != nil {
		a.onSync(synced)
	}
}

// collect makes the list for the next call. It fails if that would end in a torn batch.
func (a *application) collect() bool {
	s := a.copy.store
	a.list.reset()
	a.reading = a.cursor
	for r := range s.Read(&a.reading, a.released) {
		if !r.Is(store.Deleted) || !r.Is(store.Fresh) {
			a.list.add(r)
		}
		if (len(a.list.changes) >= maxCallChanges || a.list.size >= maxCallBytes) && a.reading.IsWhole() {
			break
		}
	}
	if !a.reading.IsWhole() && a.released < s.Version {
		return false
	}
	s.Shown, a.level = max(s.Shown, a.reading.Version), a.isLevel(a.reading)
	return true
}

func (a *application) call() (err error) {
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("panic: %v\n%s", problem, debug.Stack())
		}
	}()
	if len(a.list.changes) == 0 {
		return nil
	}
	return a.apply(a.list.changes)
}

func (a *application) conclude(failure error) {
	c := a.copy
	c.mu.Lock()
	defer c.mu.Unlock()
	if a.failure = failure; failure != nil {
		a.level = false
		return
	}
	for i := range a.list.changes {
		// Nothing more need ever come for a key that is deleted, so only so many of those are kept.
		if change := &a.list.changes[i]; change.Refused != nil && (!change.Deleted || len(a.refused) < maxRefusals) {
			a.refused[string(change.Key)] = fmt.Sprintf("%.*s", maxReason, change.Refused)
		} else if len(a.refused) > 0 {
			delete(a.refused, string(change.Key))
		}
	}
	a.cursor, c.store.Kept = a.reading, a.reading.Version
	a.advance()
	c.wake()
}

func (a *application) report(status *CopyStatus, refusals bool) {
	if status.Refused, status.Synced = len(a.refused), a.synced && status.Synced; a.failure != nil {
		status.Failure = fmt.Sprintf("%.*s", maxReason, a.failure)
	}
	for key, reason := range a.refused {
		if !refusals || len(status.Refusals) == maxRefusals {
			break
		}
		status.Refusals = append(status.Refusals, Refusal{[]byte(key), reason})
	}
}
