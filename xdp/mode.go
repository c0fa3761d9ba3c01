package xdp

import (
	"errors"
	"fmt"
	"slices"
)

// A Mode says where the XDP program runs, and whether frames are copied.
type Mode uint32

const (
	// Auto takes the fastest mode that works.
	Auto Mode = iota
	// Generic runs the program in the kernel's network stack. Any interface can.
	Generic
	// Native runs the program in the driver, and copies each frame once.
	Native
	// ZeroCopy runs the program in the driver, and the NIC reads and writes
	// the pool itself.
	ZeroCopy
)

var modeNames = []string{Auto: "auto", Generic: "generic", Native: "native", ZeroCopy: "zero-copy"}

func (m Mode) String() string {
	if m > ZeroCopy {
		return fmt.Sprintf("Mode(%d)", uint32(m))
	}
	return modeNames[m]
}

// MarshalText implements [encoding.TextMarshaler].
func (m Mode) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler].
func (m *Mode) UnmarshalText(text []byte) error {
	i := slices.Index(modeNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown XDP mode %q: choose auto, generic, native or zero-copy", text)
	}
	*m = Mode(i)
	return nil
}

// hooks returns where to try attaching the program, best first.
func (m Mode) hooks(driver string) []Mode {
	switch {
	case m == Native, m == ZeroCopy:
		return []Mode{Native}
	case m == Generic, driver == "veth":
		// On veth the generic hook is the faster, and the only one whose
		// echoes arrive however the peer is set up.
		return []Mode{Generic}
	}
	return []Mode{Native, Generic}
}

// bindings returns how to try binding sockets behind a hook, best first.
func (m Mode) bindings(hook Mode) []Mode {
	switch {
	case m != Auto:
		return []Mode{m}
	case hook == Native:
		return []Mode{ZeroCopy, Native}
	}
	return []Mode{Generic}
}

// firstSupported tries each mode until one succeeds, or fails for a reason
// that the next would share.
func firstSupported(modes []Mode, try func(Mode) error) (err error) {
	for _, mode := range modes {
		if err = try(mode); !errors.Is(err, ErrUnsupported) {
			break
		}
	}
	return err
}
