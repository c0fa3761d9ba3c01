package main

import (
	"cmp"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// A message is a route as netlink tells it. Zebra's and the kernel's go through the
// same parser, so a card that restarts finds its routes equal to the table's.
type message struct {
	prefix   netip.Prefix // invalid if the route is not for line cards
	route    route
	protocol uint8
}

var errMalformed = errors.New("malformed route message")

func parseMessage(data []byte, ports portNames) (message, error) {
	var header unix.RtMsg
	attrs, err := parseAttributes(data, &header)
	if err != nil {
		return message{}, err
	}
	dst, _ := netip.AddrFromSlice(attrs[unix.RTA_DST])
	switch header.Family { // a default route may have no destination
	case unix.AF_INET:
		dst = cmp.Or(dst, netip.IPv4Unspecified())
	case unix.AF_INET6:
		dst = cmp.Or(dst, netip.IPv6Unspecified())
	default:
		return message{}, nil
	}
	if header.Table != unix.RT_TABLE_MAIN || header.Src_len != 0 || dst.IsLinkLocalUnicast() {
		return message{}, nil
	}

	m := message{netip.PrefixFrom(dst, int(header.Dst_len)), route{Type: header.Type}, header.Protocol}
	switch {
	case header.Type != unix.RTN_UNICAST:
	case attrs[unix.RTA_MULTIPATH] != nil:
		m.route.Hops, err = parseHops(attrs[unix.RTA_MULTIPATH], ports)
	case len(attrs[unix.RTA_OIF]) == 4:
		index := int32(binary.NativeEndian.Uint32(attrs[unix.RTA_OIF]))
		m.route.Hops = []hop{newHop(unix.RtNexthop{Ifindex: index, Flags: uint8(header.Flags)}, attrs, ports)}
	}
	return m, err
}

func parseHops(data []byte, ports portNames) (hops []hop, err error) {
	for len(data) >= unix.SizeofRtNexthop {
		size := min(int(binary.NativeEndian.Uint16(data)), len(data))
		var header unix.RtNexthop
		attrs, err := parseAttributes(data[:size], &header)
		if err != nil {
			return nil, err
		}
		hops, data = append(hops, newHop(header, attrs, ports)), data[size:]
	}
	if len(hops) == 1 {
		hops[0].Extra = 0 // the kernel reports no weight for a lone hop
	}
	slices.SortFunc(hops, func(a, b hop) int { return cmp.Or(a.Via.Compare(b.Via), cmp.Compare(a.Port, b.Port)) })
	return hops, nil
}

func newHop(header unix.RtNexthop, attrs attributes, ports portNames) hop {
	via, _ := netip.AddrFromSlice(attrs[unix.RTA_GATEWAY])
	if foreign := attrs[unix.RTA_VIA]; len(foreign) > 2 {
		via, _ = netip.AddrFromSlice(foreign[2:]) // after its family
	}
	return hop{
		Via:    via,
		Port:   ports.name(int(header.Ifindex)),
		Extra:  header.Hops,
		Onlink: header.Flags&unix.RTNH_F_ONLINK != 0,
		Encap:  attrs[unix.RTA_ENCAP] != nil,
	}
}

type attributes map[uint16][]byte

// parseAttributes fills in a header, and returns the attributes that follow it.
func parseAttributes(data []byte, header any) (attributes, error) {
	size, err := binary.Decode(data, binary.NativeEndian, header)
	if err != nil || len(data)%4 != 0 {
		return nil, errMalformed
	}
	list, err := nl.ParseRouteAttr(data[size:])
	if err != nil {
		return nil, errMalformed
	}
	attrs := attributes{}
	for _, a := range list {
		attrs[a.Attr.Type&^unix.NLA_F_NESTED] = a.Value
	}
	return attrs, nil
}

// portNames remembers the name of each interface index.
type portNames map[int]string

// name is empty for an interface that has gone, whose routes zebra is about to withdraw.
func (p portNames) name(index int) string {
	if p[index] == "" {
		if port, err := net.InterfaceByIndex(index); err == nil {
			p[index] = port.Name
		}
	}
	return p[index]
}
