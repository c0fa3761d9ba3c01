package ctl

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/config"
)

// clientCommand makes a command that calls the daemon. What can be checked without
// the daemon belongs in its PreRunE, where any error is one of usage.
func clientCommand(use, help string, least, most int, do func(cmd *cobra.Command, args []string, node *midplane.Node) error) *cobra.Command {
	var socket string
	cmd := tidyCommand(use, help, least, most, interruptible(timeToClose, func(cmd *cobra.Command, args []string) error {
		node, err := midplane.Dial(socket)
		if err != nil {
			return err
		}
		// Closing after a failure would wait again, past any timeout. The daemon
		// does it instead, as the process exits.
		if err := do(cmd, args, node); err != nil {
			return err
		}
		return node.Close()
	}))
	cmd.Flags().StringVar(&socket, "socket", config.DefaultSocket(), "the daemon's socket `path`; also MIDPLANE_SOCKET")
	return cmd
}

// How long interrupted work has to notice, and to close its handles too.
const (
	timeToNotice = 300 * time.Millisecond
	timeToClose  = 3 * time.Second
)

func interruptible(grace time.Duration, do action) action {
	return func(cmd *cobra.Command, args []string) error {
		return interruptibly(cmd.Context(), grace, func() error { return do(cmd, args) })
	}
}

// interruptibly gives up on work that goes on after ctx has ended, as a read or
// a write on a pipe does. The process is about to exit, which ends it.
func interruptibly(ctx context.Context, grace time.Duration, work func() error) error {
	done := make(chan error, 1)
	go func() { done <- work() }()
	select {
	case err := <-done:
		return err
	case <-ctx.Done():
	}
	select {
	case err := <-done:
		return err
	case <-time.After(grace):
		return errors.New("interrupted")
	}
}

// checkDurations refuses negative ones, which would otherwise mean no limit.
func checkDurations(flags *pflag.FlagSet) (err error) {
	flags.Visit(func(f *pflag.Flag) {
		if value, _ := flags.GetDuration(f.Name); value < 0 { // zero for another type
			err = errors.Join(err, fmt.Errorf("--%s cannot be negative", f.Name))
		}
	})
	return err
}

func checkPositive(cmd *cobra.Command, durationFlags ...string) (err error) {
	for _, name := range durationFlags {
		if value, _ := cmd.Flags().GetDuration(name); value <= 0 {
			err = errors.Join(err, fmt.Errorf("--%s must be more than 0, not %v", name, value))
		}
	}
	return err
}

func jsonFlag(cmd *cobra.Command, asJSON *bool) *cobra.Command {
	cmd.Flags().BoolVar(asJSON, "json", false, "print JSON instead of a table")
	return cmd
}

// show prints a report as JSON, or as its table.
func show[T any](cmd *cobra.Command, asJSON bool, report T, table func(T) string) error {
	if asJSON {
		return outputJSON(cmd, report, "  ")
	}
	return output(cmd, table(report))
}

// outputJSON prints one line if there is no indent.
func outputJSON(cmd *cobra.Command, value any, indent string) error {
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetIndent("", indent)
	if err := encoder.Encode(value); err != nil {
		return err
	}
	return output(cmd, laterControls.ReplaceAllStringFunc(text.String(), func(char string) string {
		return fmt.Sprintf(`\u%04x`, []rune(char)[0])
	}))
}

// JSON need not escape these, but a terminal obeys them.
var laterControls = regexp.MustCompile(`[\x7f-\x9f]`)

func output(cmd *cobra.Command, text string) error {
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}

// parseTarget is parseAddr for a connection, which may go to any.
func parseTarget(text string) (midplane.Addr, error) {
	addr, err := midplane.ParseAddr(strings.TrimSpace(text))
	if err != nil {
		return 0, usageError{err}
	}
	return addr, nil
}

func parseAddr(text string) (midplane.Addr, error) {
	addr, err := parseTarget(text)
	if addr == midplane.Any {
		return 0, misuse(`"any" is only for send and call: give an address, such as 1.2.1`)
	}
	return addr, err
}

func parseAddrs(texts []string) (addrs []midplane.Addr, err error) {
	addrs = make([]midplane.Addr, len(texts))
	for i := 0; i < len(texts) && err == nil; i++ {
		addrs[i], err = parseAddr(texts[i])
	}
	return addrs, err
}

// A percentage is a probability, written with a percent sign so that nobody
// takes 1 for 1%.
type percentage float64

func (p *percentage) Set(text string) error {
	number, signed := strings.CutSuffix(text, "%")
	value, err := strconv.ParseFloat(number, 64)
	if inRange := value >= 0 && value <= 100; err != nil || !inRange || !signed && value != 0 {
		return errors.New("give a share from 0% to 100%, with its percent sign")
	}
	*p = percentage(value / 100)
	return nil
}

func (p *percentage) String() string { return fmt.Sprintf("%g%%", 100*float64(*p)) }
func (*percentage) Type() string     { return "percent" }
