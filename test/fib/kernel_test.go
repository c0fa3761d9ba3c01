package fib

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/test/internal/rig"
)

// Route protocols.
const (
	learned   = unix.RTPROT_BOOT // by ip route, which stands for the routing protocols
	installed = 200              // by a card's agent
)

// A kernel is one card's network namespace, with front ports.
type kernel struct {
	t         testing.TB
	lab       *rig.Lab
	addr      string
	namespace netns.NsHandle
	handle    *netlink.Handle
}

func newKernel(l *rig.Lab, addr string) *kernel {
	k := &kernel{t: l.T, lab: l, addr: addr}
	inside := l.Exec(addr, "sh", "-ec", `"$0"; echo; read line`, example(l.T, "lab/ports"))
	defer inside.Kill()
	inside.AwaitLines(1)
	var err error
	k.namespace, err = netns.GetFromPid(inside.PID)
	rig.Must(k.t, err)
	k.handle, err = netlink.NewHandleAt(k.namespace, unix.NETLINK_ROUTE)
	rig.Must(k.t, err)
	k.t.Cleanup(func() {
		k.handle.Close()
		rig.Must(k.t, k.namespace.Close())
	})
	return k
}

// batch returns a command that runs ip for each line of its input.
func (k *kernel) batch() *exec.Cmd { return k.lab.Command("exec", k.addr, "--", "ip", "-batch", "-") }

func (k *kernel) ip(commands ...string) {
	k.t.Helper()
	for some := range slices.Chunk(commands, 5000) { // so that no run nears the rig's patience
		rig.Launch(k.t, k.batch()).Input(strings.Join(some, "\n") + "\n").Exits(0)
	}
}

// routes describes each route of a protocol, but for the ports' subnets and the marker.
func (k *kernel) routes(protocol netlink.RouteProtocol) map[string]string {
	links, err := k.handle.LinkList()
	rig.Must(k.t, err)
	names := map[int]string{}
	for _, link := range links {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	routes := map[string]string{}
	rig.Must(k.t, k.handle.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{Protocol: protocol}, netlink.RT_FILTER_PROTOCOL, func(r netlink.Route) bool {
		if r.MultiPath == nil {
			r.MultiPath = []*netlink.NexthopInfo{{LinkIndex: r.LinkIndex, Gw: r.Gw, Via: r.Via, Flags: r.Flags}}
		}
		var hops []string
		for _, h := range r.MultiPath {
			hops = append(hops, fmt.Sprint(h.Gw, h.Via, " ", names[h.LinkIndex], " ", h.Hops, h.ListFlags()))
		}
		slices.Sort(hops)
		if prefix := r.Dst.String(); prefix != marker && !strings.HasPrefix(prefix, "172.16.") && !strings.HasPrefix(prefix, "fd00:") {
			routes[prefix] = fmt.Sprint(r.Type, hops)
		}
		return true
	}))
	return routes
}

// watch records the routes that leave the kernel. Deleted returns those so far, and
// fails the test if the watch may have missed one.
func (k *kernel) watch() (deleted func() []string) {
	var (
		mu       sync.Mutex
		prefixes []string
		failure  error
	)
	updates := make(chan netlink.RouteUpdate, 1024)
	rig.Must(k.t, netlink.RouteSubscribeWithOptions(updates, k.t.Context().Done(), netlink.RouteSubscribeOptions{
		Namespace: &k.namespace, ReceiveBufferSize: 256 << 20, ReceiveBufferForceSize: true,
		ErrorCallback: func(err error) { // an overflow is ENOBUFS
			mu.Lock()
			defer mu.Unlock()
			failure = err
		},
	}))
	go func() {
		for update := range updates {
			if update.Type == unix.RTM_DELROUTE {
				mu.Lock()
				prefixes = append(prefixes, update.Dst.String())
				mu.Unlock()
			}
		}
	}()

	return func() (before []string) {
		k.t.Helper()
		// Once the watch has seen this deletion, it has seen all earlier ones.
		last := &netlink.Route{Dst: &net.IPNet{IP: net.IP{203, 0, 113, 0}, Mask: net.CIDRMask(24, 32)}, Type: unix.RTN_BLACKHOLE}
		rig.Must(k.t, k.handle.RouteAdd(last))
		rig.Must(k.t, k.handle.RouteDel(last))
		rig.Eventually(k.t, "the watch on "+k.addr, func() bool {
			mu.Lock()
			defer mu.Unlock()
			rig.Must(k.t, failure)
			at := slices.Index(prefixes, last.Dst.String())
			if at >= 0 {
				prefixes = slices.Delete(prefixes, at, at+1)
				before = slices.Clone(prefixes[:at])
			}
			return at >= 0
		})
		return before
	}
}
