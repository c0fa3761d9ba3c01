package ctl

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/playground"
	"github.com/midplane-net/midplane/ctl/internal/view"
)

func labCommand() *cobra.Command {
	lab := new(playground.Lab)
	cmd := parent("lab", `Run a chassis of daemons in network namespaces

It needs root, and touches none of the machine's own interfaces.`,
		labUpCommand(lab), labStatusCommand(lab), labExecCommand(lab), labFaultCommand(lab), labAddCommand(lab),
		labCardCommand("remove", "Pull a card out, and kill all that runs on it", func(card midplane.Addr) error { return lab.Remove(card) }),
		labCardCommand("start", "Start a card's daemon", func(card midplane.Addr) error { return lab.Start(card) }),
		command("down", "Take the lab down, with all that runs on it", 0, 0, func(*cobra.Command, []string) error { return lab.Down() }))
	for _, verb := range []struct {
		name, help string
		signal     syscall.Signal
	}{
		{"stop", "Stop a card's daemon in good order, with SIGTERM", syscall.SIGTERM},
		{"kill", "Crash a card's daemon, with SIGKILL", syscall.SIGKILL},
		{"reload", "Have a card's daemon read its keys again, with SIGHUP", syscall.SIGHUP},
		{"pause", "Freeze a card's daemon, with SIGSTOP", syscall.SIGSTOP},
		{"resume", "Thaw a card's daemon, with SIGCONT", syscall.SIGCONT},
	} {
		cmd.AddCommand(labCardCommand(verb.name, verb.help, func(card midplane.Addr) error { return lab.Signal(card, verb.signal) }))
	}
	cmd.PersistentFlags().StringVar((*string)(lab), "dir", cmp.Or(os.Getenv("MIDPLANE_LAB"), "/run/midplane/lab"),
		"the lab's `directory`, with its key and each card's file, socket and log; also MIDPLANE_LAB")
	return cmd
}

func labCardCommand(name, help string, do func(card midplane.Addr) error) *cobra.Command {
	return command(name+" CARD", help, 1, 1, func(_ *cobra.Command, args []string) error {
		card, err := parseAddr(args[0])
		if err != nil {
			return err
		}
		return do(card)
	})
}

func labAddCommand(lab *playground.Lab) *cobra.Command {
	var bare bool
	cmd := labCardCommand("add", `Plug in a new card

It gets the lab's key, planes and MTU, and a daemon with the same flags as the others.`, func(card midplane.Addr) error {
		if !card.IsProcessor() {
			return notACard(card)
		}
		return lab.Add(card, bare)
	})
	cmd.Flags().BoolVar(&bare, "bare", false, "start no daemon, as in a lab that is bare")
	return cmd
}

func notACard(addr midplane.Addr) error {
	return misuse("%v cannot be a card: each needs its own address, such as 1.2.1", addr)
}

func labUpCommand(lab *playground.Lab) *cobra.Command {
	var options playground.Options
	var cards []string
	var foreground, detached bool
	cmd := tidyCommand("up [-- DAEMON FLAGS]", "Bring the lab up, and print its cards", 0, math.MaxInt, func(cmd *cobra.Command, args []string) (err error) {
		if len(args) > 0 && cmd.ArgsLenAtDash() != 0 {
			return misuse("unexpected argument %q: name cards with --cards, and put the daemons' flags after --", args[0])
		}
		if options.Cards, err = parseAddrs(cards); err != nil {
			return err
		}
		for i, card := range options.Cards {
			if !card.IsProcessor() || slices.Contains(options.Cards[:i], card) {
				return notACard(card)
			}
		}
		if options.Dir, err = filepath.Abs(string(*lab)); err != nil {
			return err
		}
		options.Daemon = daemonWith(args...)
		if detached || foreground {
			return playground.Hold(cmd.Context(), options, func(ctx context.Context) error {
				if detached {
					_ = os.Stderr.Close()
				} else {
					notef(cmd, "the lab is up in %s; Ctrl-C takes it down", options.Dir)
				}
				<-ctx.Done()
				return nil
			})
		}
		if err := detachHolder(cmd.Context()); err != nil {
			return err
		}
		return showCards(cmd, false, *lab)
	})
	cmd.Flags().StringSliceVar(&cards, "cards", []string{"1.1.1", "1.1.2", "1.2.1", "1.3.1"}, "the cards' `addresses`")
	cmd.Flags().IntVar(&options.Planes, "planes", 1, "how many switches each card is cabled to: 1 or 2")
	cmd.Flags().IntVar(&options.MTU, "mtu", 1500, "the MTU of every interface")
	cmd.Flags().BoolVar(&options.Bare, "bare", false, "start no daemons")
	cmd.Flags().BoolVar(&foreground, "foreground", false, "stay, and take the lab down on Ctrl-C")
	cmd.Flags().BoolVar(&detached, "detached", false, "be the process that holds the lab")
	cmd.Flags().Lookup("detached").Hidden = true
	return cmd
}

// daemonWith returns what runs a card's daemon from its file and these flags.
func daemonWith(flags ...string) func(configFile string) *exec.Cmd {
	return func(configFile string) *exec.Cmd {
		return self(append([]string{"run", "--config", configFile}, flags...)...)
	}
}

// detachHolder runs this command again in a session of its own. The holder
// closes its standard error when the lab is up, and otherwise says there why not.
func detachHolder(ctx context.Context) error {
	holder := self(append([]string{"--detached=true"}, os.Args[1:]...)...)
	holder.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	stderr, err := holder.StderrPipe()
	if err != nil {
		return err
	}
	if err := holder.Start(); err != nil {
		return err
	}
	abandon := context.AfterFunc(ctx, func() { _ = holder.Process.Signal(syscall.SIGTERM) })
	complaint, err := io.ReadAll(stderr)
	if abandon() && len(complaint) == 0 {
		return err
	}
	_ = holder.Wait() // it has said why
	return errors.New(cmp.Or(string(bytes.ReplaceAll(complaint, []byte("midplanectl: "), nil)), "interrupted"))
}

func labStatusCommand(lab *playground.Lab) *cobra.Command {
	var asJSON bool
	return jsonFlag(command("status", "List the lab's cards", 0, 0, func(cmd *cobra.Command, _ []string) error {
		return showCards(cmd, asJSON, *lab)
	}), &asJSON)
}

func showCards(cmd *cobra.Command, asJSON bool, lab playground.Lab) error {
	cards, err := lab.Cards()
	if err != nil {
		return err
	}
	return show(cmd, asJSON, append([]playground.CardState{}, cards...), func(cards []playground.CardState) string {
		var t view.Table
		t.Row("CARD", "DAEMON", "SOCKET", "LOG")
		for _, c := range cards {
			daemon := "none"
			if c.PID != 0 {
				daemon = fmt.Sprint("pid ", c.PID)
			}
			t.Row(c.Addr, daemon, c.Socket, c.Log)
		}
		return t.String()
	})
}

func labExecCommand(lab *playground.Lab) *cobra.Command {
	cmd := command("exec CARD COMMAND...", `Run a command on a card

It runs in the card's network namespace, with MIDPLANE_SOCKET set. The command
midplanectl is this very program, whether or not it is on the PATH.`, 2, math.MaxInt,
		func(_ *cobra.Command, args []string) error {
			card, err := parseAddr(args[0])
			if err != nil {
				return err
			}
			if args = args[1:]; args[0] == "--" {
				args = args[1:]
			}
			if len(args) == 0 {
				return misuse("name a command to run")
			}
			if args[0] == "midplanectl" {
				if args[0], err = os.Executable(); err != nil {
					return err
				}
			}
			return lab.Exec(card, args)
		})
	cmd.Flags().SetInterspersed(false)
	return cmd
}

func labFaultCommand(lab *playground.Lab) *cobra.Command {
	var fault playground.Fault
	cmd := command("fault CARD FAULT", `Break or mend a card's cable

  loss 5%      drop that share of the frames on their way to the card
  cut          pull the cable, so that the card loses its carrier
  silence      drop all frames both ways, and leave the carrier up
  block CARD   drop the frames that come from that card
  heal         undo all of these`, 2, 3, func(_ *cobra.Command, args []string) (err error) {
		if fault.Card, err = parseAddr(args[0]); err != nil {
			return err
		}
		switch fault.Kind = args[1]; {
		case fault.Kind == "loss" && len(args) == 3:
			err = (*percentage)(&fault.Loss).Set(args[2])
		case fault.Kind == "block" && len(args) == 3:
			fault.From, err = parseAddr(args[2])
		case len(args) == 3 || !slices.Contains([]string{"cut", "silence", "heal"}, fault.Kind):
			err = errors.New("the faults are loss PERCENT, cut, silence, block CARD and heal")
		}
		if err != nil {
			return usageError{err}
		}
		return lab.Inject(fault)
	})
	cmd.Flags().IntVar(&fault.Plane, "plane", playground.AllPlanes, "only the cable to this plane, 0 or 1")
	cmd.Flags().Lookup("plane").DefValue = "all"
	return cmd
}
