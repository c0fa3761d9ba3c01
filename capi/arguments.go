package main

// #include "bridge.h"
import "C"

import (
	"strings"
	"time"

	"github.com/midplane-net/midplane"
)

var errAny = invalid(`only a connection can go to "any": give an address, such as 1.2.1`)

func parseName(text *C.const_char) (string, error) {
	name := goString(text)
	if name == "" || len(name) > midplane.MaxName {
		return "", invalid("the name of a group or a service must have 1 to %d bytes", midplane.MaxName)
	}
	return name, nil
}

func parseAddr(text string) (midplane.Addr, error) {
	addr, err := midplane.ParseAddr(text)
	if err != nil {
		return 0, invalid("%w", err)
	}
	return addr, nil
}

func parseMembers(list *C.const_char) (members []midplane.Addr, err error) {
	if list == nil {
		return nil, null("members")
	}
	for text := range strings.FieldsSeq(strings.ReplaceAll(goString(list), ",", " ")) {
		addr, err := parseAddr(text)
		if err != nil {
			return nil, err
		}
		if addr == midplane.Any {
			return nil, errAny
		}
		members = append(members, addr)
	}
	return members, nil
}

func parseOptions(o *C.const_options) (options []midplane.Option, err error) {
	switch {
	case o == nil:
		return nil, nil
	case o.reserved != [len(o.reserved)]C.uint32_t{}:
		return nil, invalid("the options have reserved fields set: start from all zeros")
	case o.priority > C.MIDPLANE_URGENT:
		return nil, invalid("the priority must be at most MIDPLANE_URGENT")
	}
	options = append(options, midplane.WithPriority(midplane.Priority(o.priority)))
	if o.queue_size != 0 {
		options = append(options, midplane.WithQueueSize(int(o.queue_size)))
	}
	limit := func(milliseconds C.int, with func(time.Duration) midplane.Option) {
		if milliseconds < 0 {
			options = append(options, with(midplane.Forever))
		} else if milliseconds > 0 {
			options = append(options, with(time.Duration(milliseconds)*time.Millisecond))
		}
	}
	limit(o.hold_ms, midplane.WithHoldTime)
	limit(o.stall_ms, midplane.WithStallTime)
	limit(max(o.max_lag_ms, 0), midplane.WithMaxLag) // forever is its default
	return options, nil
}
