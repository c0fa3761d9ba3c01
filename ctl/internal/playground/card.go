package playground

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/internal/lab"
)

// patience bounds the wait for a daemon to start or to end.
const patience = 30 * time.Second

type card struct {
	*lab.Card
	addr  midplane.Addr
	files string // the path of each, less its extension

	daemon *os.Process
	exited chan struct{}
}

func (c *card) configFile() string { return c.files + ".toml" }
func (c *card) socket() string     { return c.files + ".sock" }
func (c *card) logFile() string    { return c.files + ".log" }

func (c *card) writeConfig() error {
	var interfaces []string
	for _, cable := range c.Cables {
		interfaces = append(interfaces, cable.Interface())
	}
	text, err := toml.Marshal(map[string]any{"addr": c.addr, "iface": interfaces, "key": keyFile, "socket": filepath.Base(c.socket())})
	return errors.Join(err, os.WriteFile(c.configFile(), text, 0o644))
}

func (c *card) running() bool {
	select {
	case <-c.exited:
		return false
	default:
		return c.daemon != nil
	}
}

// start returns once the daemon answers.
func (c *card) start(command func(configFile string) *exec.Cmd) error {
	if c.running() {
		return fmt.Errorf("the daemon of %v is already running", c.addr)
	}
	log, err := os.OpenFile(c.logFile(), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return err
	}
	cmd := command(c.configFile())
	cmd.Stderr = log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // Ctrl-C is for the holder, which ends the cards
	if err := errors.Join(c.Start(cmd), log.Close()); err != nil {
		return err
	}
	exited := make(chan struct{})
	c.daemon, c.exited = cmd.Process, exited
	go func() {
		_ = cmd.Wait() // its log says why
		close(exited)
	}()
	for end := time.Now().Add(patience); c.running() && time.Now().Before(end); time.Sleep(10 * time.Millisecond) {
		if node, err := midplane.Dial(c.socket()); err == nil {
			return node.Close()
		}
	}
	text, _ := os.ReadFile(c.logFile())
	lines := bytes.Split(bytes.TrimSpace(text), []byte("\n"))
	return fmt.Errorf("the daemon of %v did not start; its log ends:\n%s", c.addr, bytes.Join(lines[max(len(lines)-3, 0):], []byte("\n")))
}

// signal also waits for the daemon's end, if the signal is one that ends it.
func (c *card) signal(signal syscall.Signal) error {
	if !c.running() {
		return fmt.Errorf("the daemon of %v is not running", c.addr)
	}
	if err := c.daemon.Signal(signal); err != nil || signal != syscall.SIGKILL && signal != syscall.SIGTERM {
		return err
	}
	select {
	case <-c.exited:
		return nil
	case <-time.After(patience):
		return fmt.Errorf("the daemon of %v is still running after %v", c.addr, patience)
	}
}

// killResidents kills the processes in the card's network namespace, such as the
// children of its commands. It looks again for those that they start meanwhile.
func (c *card) killResidents() {
	seen := map[int]bool{os.Getpid(): true} // the holder's threads visit the cards
	for again := true; again; {
		again = false
		entries, _ := os.ReadDir("/proc") // without it the lab would not have come up
		for _, entry := range entries {
			if pid, err := strconv.Atoi(entry.Name()); err == nil && !seen[pid] && c.killIfResident(pid) {
				seen[pid], again = true, true
			}
		}
	}
}

func (c *card) killIfResident(pid int) bool {
	process, err := os.FindProcess(pid) // by descriptor, so a reused id is never hit
	if err != nil {
		return false
	}
	defer func() { _ = process.Release() }()
	ours, ourErr := os.Stat(c.NamespacePath())
	theirs, theirErr := os.Stat(fmt.Sprintf("/proc/%d/ns/net", pid))
	return ourErr == nil && theirErr == nil && os.SameFile(ours, theirs) && process.Kill() == nil
}
