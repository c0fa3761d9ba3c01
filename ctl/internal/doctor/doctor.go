// Package doctor finds what keeps a card from working, and says how to cure it.
// It changes nothing, and sends only questions to other cards.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/config"
)

// A Verdict ranks a finding.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Warning Verdict = "warning"
	Problem Verdict = "problem"
)

// A Finding is the outcome of one check.
type Finding struct {
	// Card is set where the findings of several stand together.
	Card    midplane.Addr `json:"card,omitzero"`
	Check   string        `json:"check"`
	Verdict Verdict       `json:"verdict"`
	Detail  string        `json:"detail"`
	Cure    string        `json:"cure,omitempty"`
}

type exam struct {
	settings *config.Settings
	card     midplane.Addr // that the next findings are about
	findings []Finding
}

// Examine checks the running daemon if there is one, and otherwise whether one
// could start with these settings.
func Examine(ctx context.Context, settings *config.Settings, source *config.Source) []Finding {
	e := &exam{settings: settings}
	e.checkKernel()
	keys, err := source.ReadKeys()
	if err != nil {
		e.add(Problem, "key file", "give this card a copy of the chassis's key file, with mode 0600", "%v", err)
	}
	node, err := midplane.Dial(settings.Socket)
	if err == nil {
		defer func() { _ = node.Close() }() // it has no handles to lose
		e.checkDaemon(ctx, node)
		return e.findings
	}
	switch absent := errors.Is(err, fs.ErrNotExist) || errors.Is(err, syscall.ECONNREFUSED); {
	case !absent:
		e.add(Problem, "daemon", "run as root; if it still does not answer, read its log, and restart it", "%v", err)
		return e.findings
	case len(settings.Node.Interfaces) == 0:
		e.add(Problem, "daemon", "to check a card that has no daemon, pass --iface, --addr and --key, or --config", "%v", err)
	default:
		e.add(Warning, "daemon", "start it with midplanectl run", "%v", err)
		if err := settings.Check(); err != nil {
			e.add(Problem, "settings", "the daemon needs iface, addr and key", "%v", err)
		}
	}
	capabilities := e.checkPrivileges()
	for _, name := range settings.Node.Interfaces {
		iface, ok := e.checkInterface(name, false)
		if !ok {
			continue
		}
		e.checkMemlock(capabilities, iface)
		if iface.Carrier {
			e.checkNeighbours(iface, keys)
		}
	}
	return e.findings
}

func (e *exam) ok(check, format string, args ...any) { e.add(OK, check, "", format, args...) }

func (e *exam) add(verdict Verdict, check, cure, format string, args ...any) {
	e.findings = append(e.findings, Finding{Card: e.card, Check: check, Verdict: verdict, Detail: fmt.Sprintf(format, args...), Cure: cure})
}
