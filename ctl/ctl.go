// Package ctl is the midplanectl command. This package reads the command line;
// the work is done in those under it.
package ctl

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane/ctl/internal/view"
)

// The exit statuses.
const (
	exitSuccess = 0
	exitFailure = 1
	exitUsage   = 2
)

// Run runs one command, and returns its exit status. Commands that run until
// they are stopped do so until ctx ends.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	root := rootCommand()
	root.SetArgs(args)
	root.SetIn(stdin)
	root.SetOut(stdout)
	root.SetErr(stderr)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return exitSuccess
	}
	for line := range strings.Lines(err.Error()) {
		if line = strings.TrimSpace(line); line != "" {
			notef(cmd, "%s", line)
		}
	}
	_, failed := errors.AsType[failure](err)
	if _, misused := errors.AsType[usageError](err); failed && !misused {
		return exitFailure
	}
	cmd.PrintErrf("See '%s --help'.\n", cmd.CommandPath())
	return exitUsage
}

func rootCommand() *cobra.Command {
	root := parent("midplanectl", "Reliable messaging for the control plane of a chassis")
	root.SilenceErrors, root.SilenceUsage = true, true
	for _, section := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Run a card:", []*cobra.Command{keygenCommand(), fingerprintCommand(), runCommand(), configCommand(), loadCommand(), unloadCommand()}},
		{"Send and receive:", []*cobra.Command{pubCommand(), subCommand(), sendCommand(), recvCommand(), pingCommand()}},
		{"Request and reply:", []*cobra.Command{askCommand(), callCommand(), answerCommand()}},
		{"Keep tables:", []*cobra.Command{tableCommand()}},
		{"Intervene:", []*cobra.Command{switchoverCommand(), roleCommand(), evictCommand()}},
		{"Look inside:", []*cobra.Command{
			statusCommand(), peersCommand(), namesCommand(), streamsCommand(), clientsCommand(), eventsCommand(), topCommand(),
			captureCommand(), decodeCommand(), doctorCommand(),
		}},
		{"Try it out:", []*cobra.Command{demoCommand(), labCommand()}},
	} {
		root.AddGroup(&cobra.Group{ID: section.title, Title: section.title})
		for _, cmd := range section.commands {
			cmd.GroupID = section.title
			root.AddCommand(cmd)
		}
	}
	root.AddCommand(versionCommand())
	return root
}

// A failure comes from a command's work. Any other error is about the command
// line.
type failure struct{ error }

func (f failure) Unwrap() error { return f.error }

// A usageError is a mistake on the command line that only the work can see.
type usageError struct{ error }

func misuse(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

type action func(cmd *cobra.Command, args []string) error

// command makes a command whose short description is the first line of help,
// and which takes from least to most arguments. An interruption ends it at once.
func command(use, help string, least, most int, do action) *cobra.Command {
	return tidyCommand(use, help, least, most, interruptible(timeToNotice, do))
}

// tidyCommand is like command, for work that must clean up when it is interrupted.
func tidyCommand(use, help string, least, most int, do action) *cobra.Command {
	short, _, _ := strings.Cut(help, "\n")
	return &cobra.Command{
		Use: use, Short: short, Long: help,
		Args: func(cmd *cobra.Command, args []string) error {
			switch {
			case len(args) < least:
				return fmt.Errorf("too few arguments: use %s", cmd.UseLine())
			case len(args) > most:
				return fmt.Errorf("unexpected argument %q: use %s", args[most], cmd.UseLine())
			}
			return checkDurations(cmd.Flags())
		},
		RunE: asWork(do),
	}
}

// asWork has an action's errors count as failures.
func asWork(do action) action {
	return func(cmd *cobra.Command, args []string) error {
		if err := do(cmd, args); err != nil {
			return failure{err}
		}
		return nil
	}
}

// parent makes a command that only holds others. Left to cobra, a mistyped
// subcommand would print the help and succeed.
func parent(use, help string, children ...*cobra.Command) *cobra.Command {
	short, _, _ := strings.Cut(help, "\n")
	cmd := &cobra.Command{
		Use: use, Short: short, Long: help, Args: cobra.ArbitraryArgs, SuggestionsMinimumDistance: 2,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) == 0 {
				cmd.PrintErrln(cmd.UsageString())
				return errors.New("name a command")
			}
			if similar := cmd.SuggestionsFor(args[0]); len(similar) > 0 {
				return fmt.Errorf("unknown command %q: did you mean %s?", args[0], strings.Join(similar, " or "))
			}
			return fmt.Errorf("unknown command %q", args[0])
		},
	}
	cmd.AddCommand(children...)
	return cmd
}

// notef writes one line for the operator, on standard error.
func notef(cmd *cobra.Command, format string, args ...any) {
	cmd.PrintErrln("midplanectl:", view.Text(strings.TrimPrefix(fmt.Sprintf(format, args...), "midplane: ")))
}

// untilStopped is for commands to which being stopped is the normal end.
func untilStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil
	}
	return err
}

// self returns a command that runs this very program, even if its file has been
// replaced or removed meanwhile.
func self(args ...string) *exec.Cmd {
	cmd := exec.Command("/proc/self/exe", args...)
	cmd.Args[0] = os.Args[0]
	return cmd
}
