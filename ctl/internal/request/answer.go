package request

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/ctl/internal/pipe"
)

const (
	maxComplaint = 4 << 10
	// lastOutput bounds the wait for children that a command leaves holding its output.
	lastOutput = time.Second
	// signalLag bounds the wait for a signal that has already ended a command.
	signalLag = time.Second
)

// Answer runs a command for each message, until ctx ends. A message whose
// command is interrupted is left for the next receiver. So is a plain message whose
// command fails, and Answer then fails too: its sender takes consumed for handled.
// It treats notices as [pipe.Receive] does.
func Answer(ctx context.Context, receiver *midplane.Receiver, command []string, notify pipe.Notifier, goOn func(notice error) bool) error {
	for m, err := range receiver.Messages(ctx) {
		if midplane.IsNotice(err) && goOn(err) {
			continue
		} else if err != nil {
			return err
		}
		reply, failure := run(ctx, command, m)
		if failure != nil && interrupted(ctx, failure) {
			return ctx.Err()
		}
		if !m.Request {
			if failure != nil && !m.Datagram {
				return fmt.Errorf("the command failed on message %d from %v, which stays unconsumed: %w", m.ID, m.From, failure)
			} else if failure != nil {
				notify("the command failed on a datagram from %v: %v", m.From, failure)
			}
			continue
		}
		err := receiver.Reply(ctx, m, reply, failure)
		if errors.Is(err, midplane.ErrTooLarge) {
			err = receiver.Reply(ctx, m, nil, errors.New("the command's output is longer than the largest reply"))
		}
		if err != nil {
			notify("no reply went to %v: %v", m.From, err)
		}
	}
	return nil
}

// interrupted reports whether a command failed because ctx has ended. Ctrl-C and
// service managers signal the command too, and it may be the first to notice.
func interrupted(ctx context.Context, failure error) bool {
	if exit, ok := errors.AsType[*exec.ExitError](failure); ok {
		signal := syscall.Signal(exit.ExitCode() - 128) // as a shell reports it
		if status := exit.Sys().(syscall.WaitStatus); status.Signaled() {
			signal = status.Signal()
		}
		if signal == syscall.SIGINT || signal == syscall.SIGTERM {
			select {
			case <-ctx.Done():
			case <-time.After(signalLag):
			}
		}
	}
	return ctx.Err() != nil
}

func run(ctx context.Context, command []string, request midplane.Message) ([]byte, error) {
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	repeat := "0"
	if request.Repeat {
		repeat = "1"
	}
	cmd.Env = append(os.Environ(), "MIDPLANE_FROM="+request.From.String(), "MIDPLANE_REPEAT="+repeat)
	reply, complaint := &head{limit: midplane.MaxMessage}, &head{limit: maxComplaint}
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = bytes.NewReader(request.Data), reply, complaint, lastOutput
	err := cmd.Run()
	if err == nil || errors.Is(err, exec.ErrWaitDelay) {
		return reply.kept, nil
	}
	if text := bytes.TrimSpace(complaint.kept); len(text) > 0 {
		err = fmt.Errorf("%w: %s", err, text)
	}
	return nil, err
}

// A head keeps the start of what is written to it.
type head struct {
	kept  []byte
	limit int
}

func (h *head) Write(p []byte) (int, error) {
	h.kept = append(h.kept, p[:min(len(p), h.limit-len(h.kept))]...)
	return len(p), nil
}
