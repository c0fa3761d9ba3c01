// Package config holds the daemon's settings. Each is declared once, as a flag,
// and has the same name and syntax in the TOML file.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"os/user"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
)

// Settings are everything that the daemon can be told.
type Settings struct {
	// Node has no keys until they are read from KeyFiles.
	Node     midplane.Config
	KeyFiles []string

	Socket      string
	SocketMode  fs.FileMode
	SocketGroup int // -1 for the daemon's own
	Metrics     string
	LogLevel    slog.Level
	LogJSON     bool
}

// DefaultSocket returns the socket to use when none is named.
func DefaultSocket() string { return cmp.Or(os.Getenv("MIDPLANE_SOCKET"), midplane.DefaultSocket) }

// newSettings returns the defaults, and the flags that change them.
func newSettings() (*Settings, *pflag.FlagSet) {
	s := &Settings{SocketMode: 0o660, SocketGroup: -1}
	n, defaults := &s.Node, control.Settings{}.WithDefaults()
	f := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.SortFlags = false

	f.StringArrayVar(&n.Interfaces, "iface", nil, "the `interface` that faces the chassis; twice for two planes")
	f.Func("addr", "this processor's `address`, such as 1.2.1", func(text string) (err error) {
		n.Addr, err = midplane.ParseAddr(text)
		return err
	})
	f.StringArrayVar(&s.KeyFiles, "key", nil, "the chassis key's `file`; a second key is accepted, but not used to send")
	f.BoolVar(&n.Insecure, "insecure", false, "run with no key, so that anyone on the network can read and forge")

	f.StringVar(&s.Socket, "socket", DefaultSocket(), "the `path` at which clients connect; also MIDPLANE_SOCKET")
	f.Func("socket-mode", "the socket's `permissions`, in octal; clients need to write (default 0660)", s.setSocketMode)
	f.Func("socket-group", "the socket's `group`, by name or number (default the daemon's)", s.setSocketGroup)
	f.Func("metrics", "serve Prometheus metrics at this `host:port` (default off)", s.setMetrics)
	f.TextVar(&s.LogLevel, "log-level", slog.LevelInfo, "the lowest `level` to log: debug, info, warn or error")
	f.Func("log-format", "the log's `format`: text or json (default text)", choice(&s.LogJSON, "text", "json"))

	f.TextVar(&n.Mode, "mode", n.Mode, "the XDP `mode`: auto, generic, native or zero-copy")
	f.Uint16Var(&n.EtherType, "ethertype", 0, fmt.Sprintf("the chassis's `EtherType` (default %#04x)", wire.DefaultEtherType))
	f.Uint16Var(&n.VLAN, "vlan", 0, "tag every frame with this VLAN `id` (default untagged)")
	f.Func("arbiter", "`who` decides roles: election or external (default election)", choice(&n.ExternalArbiter, "election", "external"))
	f.DurationVar(&n.LinkTolerance, "link-tolerance", defaults.LinkTolerance, "the longest outage that breaks no link")
	f.DurationVar(&n.HangTimeout, "hang-timeout", defaults.HangTimeout, "the longest pause of an active that causes no takeover")
	f.DurationVar(&n.ProbeInterval, "probe-interval", defaults.ProbeInterval, "how often a standby probes its active")
	f.DurationVar(&n.SwitchoverTimeout, "switchover-timeout", defaults.SwitchoverTimeout, "the limit on each step of a planned switchover")
	f.IntVar(&n.RoleProbeEvery, "role-probe-every", defaults.RoleProbeEvery, "`frames` of datagrams between checks of the receiver's roles")
	f.IntVar(&n.SharedFrames, "shared-frames", 0, fmt.Sprintf("`frames` that each direction's streams share (default %d, fewer above MTU 1500)", defaults.SharedFrames))
	f.IntVar(&n.MessageMemory, "message-memory", defaults.MessageMemory, "`bytes` for messages larger than a frame, allocated on demand")
	return s, f
}

func choice(second *bool, off, on string) func(string) error {
	return func(text string) error {
		if text != off && text != on {
			return fmt.Errorf("choose %s or %s", off, on)
		}
		*second = text == on
		return nil
	}
}

func (s *Settings) setSocketMode(text string) error {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	if err != nil {
		return errors.New("give permissions in octal, such as 0660")
	}
	s.SocketMode = fs.FileMode(mode)
	return nil
}

func (s *Settings) setSocketGroup(text string) error {
	if group, err := user.LookupGroup(text); err == nil {
		text = group.Gid
	}
	gid, err := strconv.ParseUint(text, 10, 31)
	if err != nil {
		return errors.New("there is no such group: create it, or give its number")
	}
	s.SocketGroup = int(gid)
	return nil
}

func (s *Settings) setMetrics(text string) error {
	_, port, _ := net.SplitHostPort(text)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil && text != "" {
		return errors.New("give a host and a port, such as 127.0.0.1:9477")
	}
	s.Metrics = text
	return nil
}

// SharedFramesAt returns how many frames the streams share at an MTU. Every
// frame is resident, so by default there are fewer when they are larger.
func (s *Settings) SharedFramesAt(mtu int) int {
	const usualMTU, fewest = 1500, 512
	usual := control.Settings{}.WithDefaults().SharedFrames
	return cmp.Or(s.Node.SharedFrames, max(usual*usualMTU/max(mtu, usualMTU), fewest))
}

// Check returns what is wrong with the settings, or missing from them. It opens
// no file.
func (s *Settings) Check() error {
	const longestSocket = 107 // the kernel's limit
	node := s.Node
	node.Keys = slices.Repeat([]midplane.Key{{1}}, len(s.KeyFiles))
	if s.Socket == "" || len(s.Socket) > longestSocket {
		return fmt.Errorf("the socket's path must have 1 to %d bytes, not %d", longestSocket, len(s.Socket))
	}
	return node.Check()
}

// checkGiven is like Check, but takes what is missing to come later.
func (s Settings) checkGiven() error {
	if len(s.Node.Interfaces) == 0 {
		s.Node.Interfaces = []string{"any"}
	}
	s.Node.Addr = cmp.Or(s.Node.Addr, midplane.MustParseAddr("1.1.1"))
	s.Node.Insecure = s.Node.Insecure || len(s.KeyFiles) == 0
	return s.Check()
}
