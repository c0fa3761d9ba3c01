package main

// #include "bridge.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/midplane-net/midplane"
)

var (
	errInvalid  = errors.New("invalid argument")
	errNoDaemon = errors.New("no daemon")
)

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %w", errInvalid, fmt.Errorf(format, args...))
}

func null(name string) error { return invalid("%s is NULL", name) }

// An error may wrap several of these. The first is the one to act on.
var codes = []struct {
	err  error
	code C.int
}{
	{errInvalid, C.MIDPLANE_INVALID},
	{midplane.ErrOutcomeUnknown, C.MIDPLANE_OUTCOME_UNKNOWN},
	{midplane.ErrNotDelivered, C.MIDPLANE_NOT_DELIVERED},
	{midplane.ErrNoReply, C.MIDPLANE_NO_REPLY},
	{midplane.ErrEvicted, C.MIDPLANE_EVICTED},
	{midplane.ErrDaemonRestarted, C.MIDPLANE_DAEMON_RESTARTED},
	{midplane.ErrNotActive, C.MIDPLANE_NOT_ACTIVE},
	{midplane.ErrLost, C.MIDPLANE_LOST},
	{midplane.ErrTooLarge, C.MIDPLANE_TOO_LARGE},
	{midplane.ErrLimit, C.MIDPLANE_LIMIT},
	{midplane.ErrNameInUse, C.MIDPLANE_NAME_IN_USE},
	{midplane.ErrSwitchover, C.MIDPLANE_SWITCHOVER_FAILED},
	{midplane.ErrPermission, C.MIDPLANE_PERMISSION},
	{midplane.ErrClosed, C.MIDPLANE_CLOSED},
	{errNoDaemon, C.MIDPLANE_NO_DAEMON},
	{context.Canceled, C.MIDPLANE_CLOSED},
	{context.DeadlineExceeded, C.MIDPLANE_TIMEOUT},
}

func codeOf(err error) C.int {
	if err == nil {
		return C.MIDPLANE_OK
	}
	if _, ok := errors.AsType[*midplane.GapError](err); ok {
		return C.MIDPLANE_GAP
	}
	if _, ok := errors.AsType[*midplane.RemoteError](err); ok {
		return C.MIDPLANE_REFUSED
	}
	for _, c := range codes {
		if errors.Is(err, c.err) {
			return c.code
		}
	}
	return C.MIDPLANE_FAILED
}

var plainWords = strings.NewReplacer("midplane: ", "", context.DeadlineExceeded.Error(), "timed out", context.Canceled.Error(), "closed")

func describe(err error) string { return plainWords.Replace(err.Error()) }

// result is what a call returns to C: value, unless there is an error.
func result(value int, err error) C.int {
	if err == nil {
		return C.int(value)
	}
	setLastError(describe(err))
	return codeOf(err)
}

// with runs a call on the object behind a handle.
func with[T resource](id C.uint64_t, call func(T) (int, error)) C.int {
	object, err := lookup[T](uint64(id))
	if err != nil {
		return result(0, err)
	}
	return result(call(object))
}
