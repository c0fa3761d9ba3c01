package fib

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane/test/internal/rig"
)

const (
	marker   = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/128"
	converge = "route add blackhole " + marker
)

// markerFrame returns the FPM frame that adds the marker.
func markerFrame() string {
	message := nl.NewNetlinkRequest(unix.RTM_NEWROUTE, 0)
	message.AddData(&nl.RtMsg{Family: unix.AF_INET6, Dst_len: 128, Table: unix.RT_TABLE_MAIN, Type: unix.RTN_BLACKHOLE})
	message.AddData(nl.NewRtAttr(unix.RTA_DST, netip.MustParsePrefix(marker).Addr().AsSlice()))
	body := message.Serialize()
	return string(append([]byte{1, 1, 0, byte(4 + len(body))}, body...))
}

// prefix returns the nth route's. Odd ones are IPv6.
func prefix(n int) string {
	if n%2 == 0 {
		return fmt.Sprintf("10.%d.%d.%d/32", n>>16, n>>8&255, n&255)
	}
	return netip.MustParsePrefix(fmt.Sprintf("2001:db8:%x:%x::/64", n>>16, n&65535)).String()
}

// announce returns the command that gives the nth route that many paths.
func announce(n, paths int) string {
	command := "route replace " + prefix(n)
	for port := 1; port <= paths; port++ {
		command += fmt.Sprintf([]string{" nexthop via 172.16.%d.2", " nexthop via fd00:%d::2"}[n%2], port)
	}
	return command
}

func announceAll(count int) (commands []string) {
	for n := range count {
		commands = append(commands, announce(n, 1+n%3))
	}
	return commands
}

func withdraw(n int) string { return "route delete " + prefix(n) }

func withdrawAll(count int) (commands []string) {
	for n := range count {
		commands = append(commands, withdraw(n))
	}
	return commands
}

// churn changes up to 500 routes a second on both route processors, until stop, which
// returns how many. The first tenth come and go, and the others only change their paths.
func (c *chassis) churn(count int) (stop func() int) {
	c.active.feed, c.standby.feed = rig.Launch(c.T, c.active.batch()), rig.Launch(c.T, c.standby.batch())
	feeds := []*rig.Process{c.active.feed, c.standby.feed}
	stopping, changed := make(chan struct{}), make(chan int, 1)
	go func() {
		random, withdrawn := rand.New(rand.NewPCG(1, 1)), map[int]bool{}
		for changes := 0; ; changes++ {
			select {
			case <-stopping:
				changed <- changes
				return
			case <-c.T.Context().Done():
				return
			case <-time.After(2 * time.Millisecond):
			}
			n := random.IntN([]int{count / 10, count}[changes%2])
			command := announce(n, 1+random.IntN(3))
			if withdrawn[n] = n < count/10 && !withdrawn[n]; withdrawn[n] {
				command = withdraw(n)
			}
			for _, feed := range feeds {
				_, _ = io.WriteString(feed.Stdin, command+"\n") // its exit status tells
			}
		}
	}()
	return func() int {
		close(stopping)
		changes := <-changed
		for _, feed := range feeds {
			feed.Input("").Exits(0)
		}
		return changes
	}
}
