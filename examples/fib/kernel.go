package main

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// These mark the routes that a card's agent owns. The kernel replaces a route of
// any protocol if its metric is the same, so both must be the agent's alone.
const (
	protocol = 200
	metric   = 2620
)

// kernelRoutes lists the kernel's main table.
func kernelRoutes() (routes []message, err error) {
	request := nl.NewNetlinkRequest(unix.RTM_GETROUTE, unix.NLM_F_DUMP)
	request.AddData(&nl.RtMsg{})
	replies, err := request.Execute(unix.NETLINK_ROUTE, unix.RTM_NEWROUTE)
	if err != nil {
		return nil, fmt.Errorf("list the kernel's routes: %w", err)
	}
	ports := portNames{}
	for _, reply := range replies {
		m, err := parseMessage(reply, ports)
		if err != nil {
			return nil, err
		}
		if m.prefix.IsValid() {
			routes = append(routes, m)
		}
	}
	return routes, nil
}

// kernelPrefixes returns a test of whether the kernel has a route. A list of IPv6 routes
// skips some if others are deleted meanwhile, so what it lacks is looked up.
func kernelPrefixes() (has func(netip.Prefix) bool, err error) {
	routes, err := kernelRoutes()
	listed := map[netip.Prefix]bool{}
	for _, m := range routes {
		listed[m.prefix] = true
	}
	return func(prefix netip.Prefix) bool {
		if listed[prefix] || prefix.Addr().Is4() {
			return listed[prefix]
		}
		best, err := netlink.RouteGetWithOptions(prefix.Addr().AsSlice(), &netlink.RouteGetOptions{FIBMatch: true})
		return err == nil && len(best) > 0 && best[0].Dst.String() == prefix.String()
	}, err
}

// install makes the changes in the kernel, and marks those that it refuses.
func install(changes []entry) error {
	kernel, err := netlink.NewHandle(unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer kernel.Close()
	links, err := kernel.LinkList()
	if err != nil {
		return err
	}
	ports := map[string]int{}
	for _, link := range links {
		ports[link.Attrs().Name] = link.Attrs().Index
	}
	for i, change := range changes {
		changes[i].Refused = installOne(kernel, ports, change)
	}
	return nil
}

func installOne(kernel *netlink.Handle, ports map[string]int, change entry) error {
	dst := change.Key.Addr()
	r := &netlink.Route{
		Dst:      &net.IPNet{IP: dst.AsSlice(), Mask: net.CIDRMask(change.Key.Bits(), dst.BitLen())},
		Type:     int(change.Value.Type),
		Protocol: protocol,
		Priority: metric,
	}
	if change.Deleted {
		r.Scope = netlink.SCOPE_NOWHERE // matches any
		if err := kernel.RouteDel(r); !errors.Is(err, unix.ESRCH) {
			return err
		}
		return nil
	}
	for _, h := range change.Value.Hops {
		next := &netlink.NexthopInfo{LinkIndex: ports[h.Port], Hops: int(h.Extra)}
		switch {
		case h.Encap:
			return errors.New("labels and tunnels are not supported")
		case next.LinkIndex == 0:
			return fmt.Errorf("no port %q", h.Port)
		case dst.Is4() && h.Via.Is6():
			next.Via = &netlink.Via{AddrFamily: unix.AF_INET6, Addr: h.Via.AsSlice()}
		default:
			next.Gw = h.Via.AsSlice()
		}
		if h.Onlink {
			next.Flags = unix.RTNH_F_ONLINK
		}
		r.MultiPath = append(r.MultiPath, next)
	}
	if len(r.MultiPath) == 1 { // IPv6 takes a hop with no gateway in this form only
		only := r.MultiPath[0]
		r.LinkIndex, r.Gw, r.Via, r.Flags, r.MultiPath = only.LinkIndex, only.Gw, only.Via, only.Flags, nil
	}
	return kernel.RouteReplace(r)
}
