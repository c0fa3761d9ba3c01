package doctor

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/google/gopacket"
	"golang.org/x/sys/unix"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/wire/layer"
	"github.com/midplane-net/midplane/xdp"
)

const (
	keyCure     = "give every card the same key file, then send its daemon SIGHUP"
	addressCure = "give one of the two another --addr"
	aloneCure   = "if there should be others, check the switch, and that all cards have the same vlan and ethertype"
	witnessCure = "bring back its path to any other card; or, if you know that the mate is down, run midplanectl role active"
	planeCure   = "see the carrier events in midplanectl events"
	mtuCure     = "give every card and switch port the same MTU"
)

func (e *exam) checkDaemon(ctx context.Context, node *midplane.Node) {
	r, err := askForReport(node.Card(node.Addr()), ctx)
	if err != nil {
		e.add(Problem, "daemon", "read its log, and restart it", "%v", err)
		return
	}
	e.checkReport(r, e.checkOwnPlane)
}

func (e *exam) checkReport(r *report, checkPlane func(inspect.Plane)) {
	e.checkRole(r)
	if strings.Contains(r.Transport, xdp.Generic.String()) {
		e.ok("driver mode", "%s: any NIC can, and one with native XDP would be faster", r.Transport)
	} else {
		e.ok("driver mode", "%s", r.Transport)
	}
	for _, plane := range r.Planes {
		checkPlane(plane)
	}
	e.checkPeers(r)
	e.checkEvents(r)
}

func (e *exam) checkRole(r *report) {
	switch {
	case r.NoWitness:
		e.add(Problem, "daemon", witnessCure, "%v stays %v: its mate is silent, and no witness answers", r.Addr, r.Role)
	case r.Role == midplane.Active, r.Role == midplane.Standby:
		e.ok("daemon", "%v is %v in term %d", r.Addr, r.Role, r.Term)
	default:
		e.add(Problem, "daemon", "it hears nobody: "+carrierCure, "%v is %v", r.Addr, r.Role)
	}
}

func (e *exam) checkOwnPlane(plane inspect.Plane) {
	// The daemon may be in another network namespace, with other interfaces.
	iface, err := xdp.Inspect(plane.Interface)
	if err != nil || net.HardwareAddr(iface.MAC[:]).String() != plane.MAC {
		e.checkCarrier(plane)
		return
	}
	e.checkInterface(plane.Interface, true)
	if iface.Carrier && !plane.Carrier {
		e.add(Problem, "plane", planeCure, "%s has a carrier, but the daemon cannot use it", plane.Interface)
	}
}

func (e *exam) checkCarrier(plane inspect.Plane) {
	if plane.Carrier {
		e.ok("interface", "%s is up", plane.Interface)
	} else {
		e.add(Problem, "interface", carrierCure+", and "+planeCure, "%s has no carrier", plane.Interface)
	}
}

func (e *exam) checkPeers(r *report) {
	if len(r.up) == 0 {
		e.add(Warning, "peers", aloneCure, "none is up")
		return
	}
	e.ok("peers", "%d up", len(r.up))
	for _, peer := range r.up {
		if peer.MTU != r.mtu() {
			e.add(Warning, "mtu", mtuCure, "%v has MTU %d, and this card %d", peer.Addr, peer.MTU, r.mtu())
		}
	}
}

func (e *exam) checkEvents(r *report) {
	for _, c := range []struct {
		kind              inspect.EventKind
		check, fine, cure string
	}{
		{inspect.ForeignKey, "key", "no card has lately used another", keyCure},
		{inspect.DuplicateAddress, "address", "no card has lately claimed this one", addressCure},
	} {
		if events := r.lately(c.kind); len(events) > 0 {
			e.blameEvent(r, c.check, c.cure, events)
		} else {
			e.ok(c.check, "%s", c.fine)
		}
	}
}

func (e *exam) blameEvent(r *report, check, cure string, events []inspect.Event) {
	latest := events[len(events)-1]
	e.add(Problem, check, cure, "%v ago, %v: %s", r.Time.Sub(latest.Time).Round(time.Second), latest.Addr, latest.Reason)
}

// A neighbour is a card whose hello was overheard.
type neighbour struct {
	mac     wire.MAC
	mtu     int
	sameKey bool
}

// checkNeighbours listens to the chassis in place of a daemon that cannot start.
func (e *exam) checkNeighbours(iface xdp.Interface, keys []midplane.Key) {
	if iface.Program.ID != 0 {
		e.add(Warning, "peers", "if midplanectl load put it there, unload it and try again",
			"the key and the address are unchecked: the XDP program on %s takes the frames first", iface.Name)
		return
	}
	heard, err := e.overhear(iface, keys)
	switch {
	case err != nil:
		e.add(Warning, "peers", "run as root to check the key and the address", "cannot listen on %s: %v", iface.Name, err)
		return
	case len(heard) == 0:
		e.add(Warning, "peers", aloneCure, "none heard on %s", iface.Name)
		return
	}
	e.ok("peers", "%d heard on %s", len(heard), iface.Name)
	var strangers []string
	for _, addr := range slices.Sorted(maps.Keys(heard)) {
		if !heard[addr].sameKey {
			strangers = append(strangers, addr.String())
		}
		if mtu := min(iface.MTU, wire.MaxMTU); heard[addr].mtu != mtu {
			e.add(Warning, "mtu", mtuCure, "%v has MTU %d, and this card %d", addr, heard[addr].mtu, mtu)
		}
	}
	switch {
	case len(keys) == 0 && !e.settings.Node.Insecure:
	case strangers != nil:
		e.add(Problem, "key", keyCure, "another key is in use on %s", strings.Join(strangers, ", "))
	default:
		e.ok("key", "every card heard uses it")
	}
	if rival, taken := heard[e.settings.Node.Addr]; taken {
		e.add(Problem, "address", addressCure, "the card with MAC %v already has %v", rival.mac, e.settings.Node.Addr)
	} else if e.settings.Node.Addr != 0 {
		e.ok("address", "%v is free", e.settings.Node.Addr)
	}
}

func (e *exam) overhear(iface xdp.Interface, keys []midplane.Key) (map[wire.Addr]neighbour, error) {
	node := &e.settings.Node
	socket, err := listenForHellos(iface, cmp.Or(node.EtherType, wire.DefaultEtherType))
	if err != nil {
		return nil, err
	}
	defer func() { _ = socket.Close() }()
	helloPeriod := min(node.LinkTolerance, node.HangTimeout, 5*time.Second)
	if err := socket.SetReadDeadline(time.Now().Add(helloPeriod * 3 / 2)); err != nil {
		return nil, err
	}
	if node.Insecure {
		keys = append(keys, wire.InsecureKey)
	}
	keyring, heard := layer.NewKeyring(keys...), map[wire.Addr]neighbour{}
	for buffer := make([]byte, wire.MinMTU); ; {
		n, err := socket.Read(buffer)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return heard, nil
		} else if err != nil {
			return nil, err
		}
		var f layer.Frame
		source, body, _ := wire.StripEthernet(buffer[:n]) // no body decodes as no frame
		if f.DecodeFromBytes(body, gopacket.NilDecodeFeedback) == nil && f.Kind == wire.KindHello {
			_, err := keyring.Open(&f)
			heard[f.Source] = neighbour{mac: source, mtu: int(f.Hello.MTU), sameKey: err == nil}
		}
	}
}

func listenForHellos(iface xdp.Interface, etherType uint16) (*os.File, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	membership := unix.PacketMreq{Ifindex: int32(iface.Index), Type: unix.PACKET_MR_MULTICAST, Alen: uint16(len(wire.ChassisMAC))}
	copy(membership.Address[:], wire.ChassisMAC[:])
	protocol := binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, etherType))
	if err := errors.Join(
		unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: protocol, Ifindex: iface.Index}),
		unix.SetsockoptPacketMreq(fd, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &membership),
	); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return os.NewFile(uintptr(fd), iface.Name), nil
}
