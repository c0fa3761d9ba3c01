package main

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

var sample = netip.MustParsePrefix("192.0.2.0/24")

func routeMessage(kind int, table uint8, attrs ...*nl.RtAttr) []byte {
	m := nl.NewNetlinkRequest(kind, 0)
	m.AddData(&nl.RtMsg{Family: unix.AF_INET, Dst_len: 24, Table: table, Type: unix.RTN_UNICAST})
	for _, attr := range append(attrs, nl.NewRtAttr(unix.RTA_DST, sample.Addr().AsSlice())) {
		m.AddData(attr)
	}
	return m.Serialize()
}

func frame(messages ...[]byte) []byte {
	body := slices.Concat(messages...)
	return append(binary.BigEndian.AppendUint16([]byte{1, 1}, uint16(4+len(body))), body...)
}

func read(stream []byte) (changes []entry, end error) {
	for change, err := range fpmChanges(bytes.NewReader(stream)) {
		if end = err; err == nil {
			changes = append(changes, change)
		}
	}
	return changes, end
}

var (
	loopback = nl.NewRtAttr(unix.RTA_OIF, nl.Uint32Attr(1))
	addition = routeMessage(unix.RTM_NEWROUTE, unix.RT_TABLE_MAIN, loopback)
	deletion = routeMessage(unix.RTM_DELROUTE, unix.RT_TABLE_MAIN)
)

func TestFramesBecomeChanges(t *testing.T) {
	gateway := netip.MustParseAddr("fe80::2")
	via := nl.NewRtAttr(unix.RTA_VIA, append(nl.Uint16Attr(unix.AF_INET6), gateway.AsSlice()...))
	labels := nl.NewRtAttr(unix.RTA_ENCAP|unix.NLA_F_NESTED, make([]byte, 8))
	got, err := read(slices.Concat(
		frame(deletion, addition),
		frame(routeMessage(unix.RTM_DELROUTE, 10)),
		frame(routeMessage(unix.RTM_NEWNEIGH, unix.RT_TABLE_MAIN)),
		frame(routeMessage(unix.RTM_NEWROUTE, unix.RT_TABLE_MAIN, loopback, via, labels)),
		frame(deletion),
	))
	want := []entry{
		{Key: sample, Value: route{unix.RTN_UNICAST, []hop{{Port: "lo"}}}},
		{Key: sample, Value: route{unix.RTN_UNICAST, []hop{{Port: "lo", Via: gateway, Encap: true}}}},
		{Key: sample, Value: route{Type: unix.RTN_UNICAST}, Deleted: true},
	}
	if !reflect.DeepEqual(got, want) || !errors.Is(err, io.EOF) {
		t.Errorf("got %v and %v, want %v and EOF", got, err, want)
	}
}

func TestBadFramesChangeNothing(t *testing.T) {
	endlessHop := nl.NewRtAttr(unix.RTA_MULTIPATH, make([]byte, unix.SizeofRtNexthop))
	for cause, stream := range map[string][]byte{
		"not the header": []byte("GET / HTTP/1.1\r\n"),
		"unexpected EOF": frame(deletion, addition)[:4+len(deletion)],
		"malformed":      frame(routeMessage(unix.RTM_NEWROUTE, unix.RT_TABLE_MAIN, endlessHop)),
	} {
		if changes, err := read(stream); changes != nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got %v and %v, want only an error with %q", changes, err, cause)
		}
	}
}

func FuzzFrames(f *testing.F) {
	f.Add(frame(deletion, addition))
	f.Fuzz(func(t *testing.T, stream []byte) {
		changes, err := read(stream)
		if err == nil || slices.ContainsFunc(changes, func(e entry) bool { return !e.Key.IsValid() }) {
			t.Errorf("got %v and %v, want valid prefixes and an error", changes, err)
		}
	})
}
