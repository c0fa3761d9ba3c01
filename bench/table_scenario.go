package bench

import (
	"cmp"
	"fmt"
	"regexp"

	"github.com/midplane-net/midplane/bench/internal/workload"
	"github.com/midplane-net/midplane/table"
)

const (
	// Differences is how many entries a resync or a takeover changes, in a table that has so many.
	Differences = 1000

	// A table has defaultEntries, unless those would take more than defaultBytes.
	defaultEntries, defaultBytes = 1_000_000, 256 << 20
	// maxTableBytes bounds all the copies together.
	maxTableBytes = 8 << 30
)

var tableName = regexp.MustCompile(`^table(?:(\d{1,3})-(\d{1,7})([km]?)|-(late|resync|takeover))(?:-(\d{1,8})([km]?))?$`)

// parseTable takes the parts of a tableName.
func parseTable(parts []string) (Scenario, error) {
	s := Scenario{Name: parts[0], Senders: 1, Receivers: 1, Size: 64, Rounds: 5, MTU: standardMTU}
	size := int64(s.Size)
	switch parts[4] {
	case "late":
		s.Kind = workload.TableLate
	case "resync":
		s.Kind, s.Rounds = workload.TableResync, 3
	case "takeover":
		s.Kind, s.Senders, s.Receivers, s.Rounds = workload.TableTakeover, 2, 3, 3
	default:
		s.Kind, s.Receivers, size = workload.TableLoad, digits(parts[1]), sizeOf(parts[2], parts[3])
	}
	if s.Receivers < 1 || s.Receivers > maxMembers || size < workload.KeySize || size > table.MaxValue {
		return Scenario{}, fmt.Errorf("%s: there may be 1 to %d readers, and %d to %d bytes in an entry", s.Name, maxMembers, workload.KeySize, table.MaxValue)
	}
	entries := min(defaultEntries, defaultBytes/size)
	if parts[5] != "" {
		entries = int64(digits(parts[5])) * cmp.Or(map[string]int64{"k": 1e3, "m": 1e6}[parts[6]], 1)
	}
	if entries < 1 || entries > table.MaxEntries || entries*size*int64(s.workers()) > maxTableBytes {
		return Scenario{}, fmt.Errorf("%s: there may be 1 to %d entries, and %d GiB in all the copies", s.Name, table.MaxEntries, maxTableBytes>>30)
	}
	s.Size, s.Entries = int(size), int(entries)
	return s, nil
}

func (s Scenario) differences() int { return min(Differences, s.Entries) }
