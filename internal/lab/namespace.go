package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// quietSettings are switched off in every namespace, where the kernel has them.
var quietSettings = map[string]string{
	// IPv6 would announce each interface with frames that nobody asked for.
	"ipv6/conf/all/disable_ipv6":     "1",
	"ipv6/conf/default/disable_ipv6": "1",
	// A switch that ran the IP firewall would slow IP traffic alone.
	"bridge/bridge-nf-call-iptables":  "0",
	"bridge/bridge-nf-call-arptables": "0",
}

// A namespace is an anonymous network namespace, and a netlink socket in it.
type namespace struct {
	*netlink.Handle
	descriptor netns.NsHandle
}

func newNamespace() (*namespace, error) {
	n := &namespace{descriptor: netns.None()}
	unshare := func() (err error) {
		n.descriptor, err = netns.New()
		return err
	}
	if err := visit(unshare, n.prepare); err != nil {
		return nil, errors.Join(fmt.Errorf("create a network namespace: %w", err), n.close())
	}
	return n, nil
}

// prepare runs inside the new namespace.
func (n *namespace) prepare() (err error) {
	for name, value := range quietSettings {
		if err := os.WriteFile("/proc/sys/net/"+name, []byte(value), 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if n.Handle, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return err
	}
	return n.LinkSetUp(&netlink.Device{Name: "lo"})
}

func (n *namespace) close() error {
	if n.Handle != nil {
		n.Close()
	}
	if !n.descriptor.IsOpen() {
		return nil
	}
	return n.descriptor.Close()
}

func (n *namespace) do(f func() error) error {
	return visit(func() error { return netns.Set(n.descriptor) }, f)
}

func (n *namespace) at(name string, f func(index int) error) error {
	link, err := n.LinkByName(name)
	if err != nil {
		return err
	}
	return n.do(func() error { return f(link.Attrs().Index) })
}

// visit calls enter to move the thread to another namespace, then f, and
// brings the thread home.
func visit(enter, f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer func() {
		if err := errors.Join(netns.Set(home), home.Close()); err != nil {
			// Any goroutine could run on this thread next.
			panic(fmt.Sprint("lab: cannot leave a namespace: ", err))
		}
	}()
	if err := enter(); err != nil {
		return err
	}
	return f()
}

// awaitUp waits until an interface carries frames. The kernel acts on a change
// of carrier in the background, up to a second later.
func (n *namespace) awaitUp(name string) error {
	const patience = 5 * time.Second
	for start := time.Now(); time.Since(start) < patience; time.Sleep(time.Millisecond) {
		link, err := n.LinkByName(name)
		if err != nil {
			return err
		}
		if link.Attrs().OperState == netlink.OperUp {
			// The state shows a moment before the queues and the bridge follow.
			// They do so under the lock that this request has to wait for.
			return n.LinkSetUp(link)
		}
	}
	return fmt.Errorf("%s is still down after %v", name, patience)
}
