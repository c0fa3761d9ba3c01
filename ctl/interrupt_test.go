package ctl

import (
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"
)

// Each command reads a named pipe that stays empty, which stands for any work
// that does not look at its context.
func TestEveryCommandEndsWhenItIsInterrupted(t *testing.T) {
	var commands sync.WaitGroup
	for _, line := range []string{
		"config check PIPE", "run --config PIPE", "run --iface none --addr 1.1.1 --key PIPE", "load --config PIPE", "unload --config PIPE",
		"doctor --config PIPE", "decode PIPE", "decode --key PIPE -", "capture --key PIPE",
	} {
		pipe := filepath.Join(t.TempDir(), "pipe")
		if err := syscall.Mkfifo(pipe, 0o600); err != nil {
			t.Fatal(err)
		}
		commands.Go(func() {
			ctx, interrupt := context.WithCancel(t.Context())
			status := make(chan int, 1)
			go func() {
				status <- Run(ctx, strings.Fields(strings.ReplaceAll(line, "PIPE", pipe)), strings.NewReader(""), io.Discard, io.Discard)
			}()
			writer, err := os.OpenFile(pipe, os.O_WRONLY, 0) // once the command has opened it
			if interrupt(); err != nil {
				t.Error(err)
				return
			}
			select {
			case got := <-status:
				if got != exitFailure {
					t.Errorf("%s: exit status %d", line, got)
				}
			case <-time.After(20 * time.Second):
				t.Errorf("%s goes on", line)
			}
			unfinished.Store(writer, nil)
		})
	}
	commands.Wait()
}

// unfinished keeps the pipes open, so that no abandoned command goes on to its work.
var unfinished sync.Map

func TestAConfigurationFromAPipeHasItsKeysChecked(t *testing.T) {
	reader, writer, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	_, _ = fmt.Fprintf(writer, "iface = 'eth0'\naddr = '1.1.1'\nkey = %q\n", filepath.Join(t.TempDir(), "none"))
	_ = writer.Close()
	defer func() { _ = reader.Close() }()
	var said strings.Builder
	Run(t.Context(), []string{"config", "check", fmt.Sprint("/dev/fd/", reader.Fd())}, nil, &said, &said)
	if !strings.Contains(said.String(), "line 3") {
		t.Errorf("got %s", &said)
	}
}
