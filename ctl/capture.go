package ctl

import (
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/spf13/cobra"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/trace"
	"github.com/midplane-net/midplane/ctl/internal/view"
	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/wire/layer"
)

// decoderFlags declares what capture and decode have in common. The decoder is
// ready when the command runs.
func decoderFlags(cmd *cobra.Command, decoder *trace.Decoder) {
	keyFiles := cmd.Flags().StringArray("key", nil, "authenticate frames and show their messages, with the chassis key in this `file`")
	etherType := cmd.Flags().Uint16("ethertype", 0, "the chassis's `EtherType`, if it is not the default")
	cmd.Flags().BoolVar(&decoder.Full, "full", false, "show every byte of each message")
	cmd.Flags().BoolVar(&decoder.Probes, "probes", false, "show liveness probes and echoes too")
	cmd.PreRunE = asWork(interruptible(timeToNotice, func(*cobra.Command, []string) error {
		var keys []wire.Key
		for _, path := range *keyFiles {
			key, err := midplane.ReadKeyFile(path)
			if err != nil {
				return err
			}
			keys = append(keys, key)
		}
		if *etherType != 0 {
			layer.RegisterEtherType(layers.EthernetType(*etherType))
		}
		decoder.SetKeys(keys)
		return nil
	}))
}

func captureCommand() *cobra.Command {
	decoder := new(trace.Decoder)
	var path string
	var count uint
	var duration time.Duration
	cmd := clientCommand("capture", `Capture this card's frames, which tcpdump cannot see

It decodes them live, or writes them as pcapng. Payloads stay sealed in the file.`, 0, 0,
		func(cmd *cobra.Command, _ []string, node *midplane.Node) error {
			status, err := node.Status()
			if err != nil {
				return err
			}
			places := trace.PlacesOf(status)
			record := func(frame inspect.Frame) (bool, error) {
				text := decoder.Describe(places.Packet(frame))
				return text != "", output(cmd, text)
			}
			if path != "" {
				file, err := createCapture(cmd, path)
				if err != nil {
					return err
				}
				defer func() { _ = file.Close() }() // each frame has been flushed
				writer, err := trace.NewWriter(file, places)
				if err != nil {
					return err
				}
				record = func(frame inspect.Frame) (bool, error) { return true, writer.Write(frame) }
			}
			return capture(cmd, node, count, duration, record)
		})
	decoderFlags(cmd, decoder)
	cmd.Flags().StringVarP(&path, "write", "w", "", "write pcapng to this `file`, or - for standard output")
	cmd.Flags().UintVar(&count, "count", 0, "exit after `N` frames")
	cmd.Flags().DurationVar(&duration, "duration", 0, "exit after this long")
	return cmd
}

func createCapture(cmd *cobra.Command, path string) (*os.File, error) {
	if path != "-" {
		return os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	}
	if _, _, terminal := view.TerminalSize(cmd.OutOrStdout()); terminal {
		return nil, misuse("pcapng is not for a terminal: pipe it, or name a file")
	}
	return os.Stdout, nil
}

func capture(cmd *cobra.Command, node *midplane.Node, count uint, duration time.Duration, record func(inspect.Frame) (bool, error)) error {
	ctx, stop := context.WithCancel(cmd.Context())
	defer stop()
	if duration > 0 {
		time.AfterFunc(duration, stop)
	}
	var captured, dropped uint64
	defer func() { notef(cmd, "%d frames captured, %d left out for want of speed", captured, dropped) }()
	for frame, err := range node.Capture(ctx) {
		recorded := false
		if err == nil {
			recorded, err = record(frame)
		}
		if err != nil {
			return untilStopped(ctx, err)
		}
		if dropped += frame.Dropped; recorded {
			if captured++; captured == uint64(count) {
				break
			}
		}
	}
	return nil
}

func decodeCommand() *cobra.Command {
	decoder := new(trace.Decoder)
	cmd := command("decode FILE", `Show the midplane frames in a pcap or pcapng file

FILE may be - for standard input. To show a sender's messages it needs the key,
and one of the hellos that the sender sends every second.`, 1, 1,
		func(cmd *cobra.Command, args []string) error {
			if args[0] == "-" {
				return decode(cmd, decoder, cmd.InOrStdin())
			}
			return decodeFile(cmd, decoder, args[0])
		})
	decoderFlags(cmd, decoder)
	return cmd
}

// decodeFile looks for hellos first, if the file can be read twice.
func decodeFile(cmd *cobra.Command, decoder *trace.Decoder, path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		for packet, err := range trace.Read(io.NewSectionReader(file, 0, info.Size())) {
			if err == nil { // the second reading reports it, in its place
				decoder.Learn(packet)
			}
		}
	}
	if err := decode(cmd, decoder, file); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

func decode(cmd *cobra.Command, decoder *trace.Decoder, input io.Reader) error {
	packets, shown := 0, 0
	for packet, err := range trace.Read(input) {
		if err != nil {
			return err
		}
		packets++
		if text := decoder.Describe(packet); text != "" {
			shown++
			if err := output(cmd, text); err != nil {
				return err
			}
		}
	}
	if shown == 0 {
		notef(cmd, "nothing to show among %d packets: try --ethertype or --probes", packets)
	}
	return nil
}
