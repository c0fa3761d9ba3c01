//go:build cgo

package main

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/midplane-net/midplane"
)

var errStale = fmt.Errorf("%w: the handle has been closed, or was never opened", midplane.ErrClosed)

// A resource is what a handle stands for.
type resource interface{ close() error }

// A lifetime ends when its handle is closed, and with it the calls that wait.
type lifetime struct {
	ctx context.Context
	end context.CancelFunc
}

func newLifetime() (l lifetime) {
	l.ctx, l.end = context.WithCancel(context.Background())
	return l
}

type entry struct {
	resource
	owner uint64 // its node's handle; zero for a node
}

// Unlike cgo.Handle, this table answers a stale handle with an error.
var handles = struct {
	sync.RWMutex
	open map[uint64]entry
	last uint64
}{open: map[uint64]entry{}}

// register returns a new handle. If the owner was closed meanwhile, it closes r.
func register(r resource, owner uint64) (uint64, error) {
	handles.Lock()
	if _, open := handles.open[owner]; !open && owner != 0 {
		handles.Unlock()
		return 0, errors.Join(errStale, r.close())
	}
	defer handles.Unlock()
	handles.last++
	handles.open[handles.last] = entry{r, owner}
	return handles.last, nil
}

func lookup[T resource](id uint64) (T, error) {
	handles.RLock()
	defer handles.RUnlock()
	object, ok := handles.open[id].resource.(T)
	if !ok {
		return object, errStale
	}
	return object, nil
}

// release closes a handle, after those that it owns.
func release[T resource](id uint64) (err error) {
	handles.Lock()
	object, ok := handles.open[id].resource.(T)
	if !ok {
		handles.Unlock()
		return errStale
	}
	delete(handles.open, id)
	var owned []resource
	for child, e := range handles.open {
		if e.owner == id {
			owned = append(owned, e.resource)
			delete(handles.open, child)
		}
	}
	handles.Unlock()
	for _, r := range append(owned, object) {
		err = errors.Join(err, r.close())
	}
	return err
}
