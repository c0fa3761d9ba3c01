package doctor

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/survey"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/internal/control"
)

const (
	absentCure  = "run midplanectl doctor on that card; if it was removed on purpose, nothing is wrong"
	upgradeCure = "upgrade it; until then name it as a member, and run midplanectl doctor there"
	settingCure = "give every card the same, and restart the daemons that you change"
)

// A chassis is the reports of the cards that have answered.
type chassis map[midplane.Addr]*report

func (c chassis) addrs() []midplane.Addr { return slices.Sorted(maps.Keys(c)) }

func answered(results survey.Results[*report]) chassis {
	c := chassis{}
	for _, r := range results {
		if r.Err == nil {
			c[r.Card] = r.Answer
		}
	}
	return c
}

// ExamineCard checks the daemon of any card, but not its host.
func ExamineCard(ctx context.Context, node *midplane.Node, card midplane.Addr) ([]Finding, error) {
	r, err := askForReport(node.Card(card), ctx)
	if err != nil {
		return nil, err
	}
	var e exam
	e.checkReport(r, e.checkCarrier)
	var results survey.Results[*report]
	if len(r.stalls()) > 0 { // they may lead anywhere
		if results, err = survey.All(ctx, node, askForReport); err != nil {
			return nil, err
		}
	}
	c := answered(results)
	c[r.Addr] = r
	e.checkStalls(c, r.stalls())
	return e.findings, nil
}

// ExamineChassis checks every card's daemon, and that they fit together.
func ExamineChassis(ctx context.Context, node *midplane.Node) ([]Finding, error) {
	directory, err := node.Names(ctx, control.PrivatePrefix) // under which none is listed
	if err != nil {
		return nil, err
	}
	results, err := survey.All(ctx, node, askForReport)
	if err != nil {
		return nil, err
	}
	var e exam
	for _, r := range results {
		e.checkAmongOthers(r)
	}
	if e.card = 0; directory.Unlisted != nil {
		e.add(Warning, "names", upgradeCure, "cards of 0.1.0 announce no names, so open groups and \"any\" pass them by: %s", list(directory.Unlisted))
	}
	e.checkTogether(answered(results))
	return e.findings, nil
}

// checkAmongOthers leaves out what checkTogether says once for all cards.
func (e *exam) checkAmongOthers(result survey.Result[*report]) {
	switch e.card = result.Card; {
	case errors.Is(result.Err, errors.ErrUnsupported):
		e.add(Problem, "daemon", upgradeCure, "%v", result.Err)
	case result.Err != nil:
		e.add(Problem, "daemon", absentCure, "%v", result.Err)
	default:
		r := result.Answer
		e.checkRole(r)
		for _, plane := range r.Planes {
			if !plane.Carrier {
				e.checkCarrier(plane)
			}
		}
		if events := r.lately(inspect.DuplicateAddress); len(events) > 0 {
			e.blameEvent(r, "address", addressCure, events)
		}
	}
}

func (e *exam) checkTogether(c chassis) {
	var stalls []stall
	for _, addr := range c.addrs() {
		stalls = append(stalls, c[addr].stalls()...)
	}
	e.checkHearing(c)
	e.checkKeys(c)
	e.compare("version", "", "finish the upgrade", c.announced(func(p inspect.Peer) any { return p.Release }))
	e.compare("mtu", "", mtuCure, c.announced(func(p inspect.Peer) any { return p.MTU }))
	for _, setting := range []struct {
		check, name string
		of          func(inspect.Settings) any
	}{
		{"timers", "link-tolerance ", func(s inspect.Settings) any { return s.LinkTolerance }},
		{"timers", "hang-timeout ", func(s inspect.Settings) any { return s.HangTimeout }},
		{"timers", "probe-interval ", func(s inspect.Settings) any { return s.ProbeInterval }},
		{"timers", "switchover-timeout ", func(s inspect.Settings) any { return s.SwitchoverTimeout }},
		{"arbiter", "", func(s inspect.Settings) any { return s.Arbiter }},
	} {
		values := map[midplane.Addr]any{}
		for addr, r := range c {
			values[addr] = setting.of(r.Settings)
		}
		e.compare(setting.check, setting.name, settingCure, values)
	}
	for _, addr := range c.addrs() {
		if mate := c[addr.Mate()]; mate != nil && c[addr].Settings.Arbiter == "external" && mate.Settings.Arbiter != "external" {
			e.add(Problem, "arbiter", settingCure, "%v waits for an external arbiter, and its mate %v does not: only one of them would take over", addr, mate.Addr)
		}
	}
	e.checkStalls(c, stalls)
}

// announced returns a part of each card's hello, and so covers cards that cannot be asked.
func (c chassis) announced(part func(inspect.Peer) any) map[midplane.Addr]any {
	values := map[midplane.Addr]any{}
	for _, r := range c {
		for _, peer := range r.up {
			values[peer.Addr] = part(peer)
		}
	}
	for addr, r := range c { // whose own word is newer
		values[addr] = part(inspect.Peer{Release: r.Release, Keys: r.Keys, MTU: r.mtu()})
	}
	return values
}

// compare warns unless all cards have the same value.
func (e *exam) compare(check, name, cure string, values map[midplane.Addr]any) {
	holders := map[string][]midplane.Addr{}
	for addr, value := range values {
		holders[fmt.Sprint(value)] = append(holders[fmt.Sprint(value)], addr)
	}
	var parts []string
	for _, value := range slices.Sorted(maps.Keys(holders)) {
		if parts = append(parts, value+" on "+list(holders[value])); len(holders) == 1 {
			e.ok(check, "%s%s on all", name, value)
		}
	}
	if len(parts) > 1 {
		e.add(Warning, check, cure, "mixed: %s%s", name, strings.Join(parts, "; "))
	}
}

// checkHearing finds the cards that only some others hear.
func (e *exam) checkHearing(c chassis) {
	heard := slices.Sorted(maps.Keys(c.announced(func(inspect.Peer) any { return nil })))
	if len(heard) == 1 {
		e.add(Warning, "peers", aloneCure, "none is up")
	}
	for _, addr := range c.addrs() {
		if unheard := slices.DeleteFunc(slices.Clone(heard), func(other midplane.Addr) bool { return other == addr || c[addr].hears(other) }); len(unheard) > 0 {
			e.add(Problem, "peers", "check the switch, and the keys of both", "%v does not hear %s", addr, list(unheard))
		}
	}
}

func (e *exam) checkKeys(c chassis) {
	keys := c.announced(func(p inspect.Peer) any { return p.Keys })
	maps.DeleteFunc(keys, func(_ midplane.Addr, value any) bool { return value == "" })
	e.compare("key", "", "finish changing the key, or "+keyCure, keys)

	// A card that no other accepts is no peer of any, and so is known only by events.
	refusers := map[midplane.Addr][]midplane.Addr{}
	for addr, r := range c {
		refused := map[midplane.Addr]bool{}
		for _, event := range r.lately(inspect.ForeignKey) {
			refused[event.Addr] = true
		}
		for other, theirs := range keys {
			if sealing, _, _ := strings.Cut(fmt.Sprint(theirs), " "); !strings.Contains(r.Keys, sealing) {
				refused[other] = true
			}
		}
		for other := range refused {
			refusers[other] = append(refusers[other], addr)
		}
	}
	for _, addr := range slices.Sorted(maps.Keys(refusers)) {
		e.add(Problem, "key", keyCure, "%v uses a key that is not accepted by %s", addr, list(refusers[addr]))
	}
}

func list(addrs []midplane.Addr) string {
	var texts []string
	for _, addr := range slices.Sorted(slices.Values(addrs)) {
		texts = append(texts, addr.String())
	}
	return strings.Join(texts, ", ")
}
