package ctl

import (
	"errors"
	"fmt"
	"io/fs"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/config"
	"github.com/midplane-net/midplane/ctl/internal/daemon"
	"github.com/midplane-net/midplane/internal/control"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/xdp"
)

func keygenCommand() *cobra.Command {
	return command("keygen FILE", `Write a new chassis key

Only the file's owner can read it. Every card of a chassis needs a copy.`, 1, 1,
		func(_ *cobra.Command, args []string) error {
			err := midplane.WriteKeyFile(args[0], midplane.NewKey())
			if errors.Is(err, fs.ErrExist) {
				return fmt.Errorf("%s exists, and a key is never overwritten: choose another name", args[0])
			}
			return err
		})
}

func fingerprintCommand() *cobra.Command {
	return command("fingerprint FILE", `Print the fingerprint of a key file

It is what status and peers show of a card's keys, and reveals nothing of the key.`, 1, 1,
		func(cmd *cobra.Command, args []string) error {
			key, err := midplane.ReadKeyFile(args[0])
			if err != nil {
				return err
			}
			return output(cmd, fmt.Sprintf("%08x\n", wire.Fingerprints([]wire.Key{key})[0]))
		})
}

// loadSettings takes a bad flag for wrong use, and a bad file for a failure.
func loadSettings(source *config.Source) (*config.Settings, error) {
	settings, err := source.Load()
	if _, flag := errors.AsType[config.FlagError](err); flag {
		return nil, usageError{err}
	}
	return settings, err
}

// completeSettings also requires all that a daemon needs.
func completeSettings(source *config.Source) (*config.Settings, error) {
	settings, err := loadSettings(source)
	if err != nil {
		return nil, err
	}
	switch err := settings.Check(); {
	case err == nil:
		settings.Node.Keys, err = source.ReadKeys()
		return settings, err
	case source.File == "":
		return nil, misuse("%w\nthe daemon needs --iface, --addr and --key, or --config", err)
	default:
		return nil, fmt.Errorf("%w\n%s must set iface, addr and key", err, source.File)
	}
}

func runCommand() *cobra.Command {
	var source config.Source
	cmd := tidyCommand("run --iface IF --addr 1.1.1 --key FILE", `Run the card's daemon in the foreground

It loads the XDP program, joins the chassis, and shares its node with the
processes that connect to its socket. SIGHUP reads the keys again. SIGTERM hands
the active role to the mate, and exits.`, 0, 0,
		func(cmd *cobra.Command, _ []string) error {
			var settings *config.Settings
			if err := interruptibly(cmd.Context(), timeToNotice, func() (err error) {
				settings, err = completeSettings(&source)
				return err
			}); err != nil {
				return err
			}
			return daemon.Run(cmd.Context(), settings, &source, cmd.ErrOrStderr())
		})
	source.AddFlags(cmd.Flags())
	return cmd
}

func configCommand() *cobra.Command {
	return parent("config", "Work with the daemon's configuration file",
		command("check FILE", `Check a configuration file and its keys

It opens no interface, so it is safe beside a running daemon.`, 1, 1,
			func(cmd *cobra.Command, args []string) error {
				s, err := completeSettings(&config.Source{File: args[0]})
				if err != nil {
					return err
				}
				return output(cmd, fmt.Sprintf("ok: %v on %q, keys: %d\n", s.Node.Addr, s.Node.Interfaces, len(s.KeyFiles)))
			}))
}

func loadCommand() *cobra.Command {
	return pinCommand("load --iface IF", `Attach the XDP program and pin it

A daemon then starts and stops without the reset that attaching causes on many
NICs. The daemon works without this too.`, xdp.Load, "iface", "mode", "ethertype", "vlan")
}

func unloadCommand() *cobra.Command {
	return pinCommand("unload --iface IF", "Detach the XDP program that load pinned", xdp.Unload, "iface")
}

func pinCommand(use, help string, apply func(xdp.Config) error, flags ...string) *cobra.Command {
	var source config.Source
	cmd := tidyCommand(use, help, 0, 0, interruptible(timeToClose, func(*cobra.Command, []string) error {
		settings, err := loadSettings(&source)
		if err != nil {
			return err
		}
		node := settings.Node
		if len(node.Interfaces) == 0 {
			return misuse("name the interface with --iface, or the daemon's file with --config")
		}
		for _, name := range node.Interfaces {
			err = errors.Join(err, apply(xdp.Config{Interface: name, EtherType: node.EtherType, VLAN: node.VLAN, Mode: node.Mode}))
		}
		return err
	}))
	source.AddFlags(cmd.Flags(), flags...)
	return cmd
}

func versionCommand() *cobra.Command {
	return command("version", "Print the version", 0, 0, func(cmd *cobra.Command, _ []string) error {
		build := "unknown"
		if info, ok := debug.ReadBuildInfo(); ok {
			build = info.Main.Version
		}
		return output(cmd, fmt.Sprintf("midplanectl v%s, wire format %d, %s %s/%s, build %s\n",
			control.Release, wire.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH, build))
	})
}
