package system

import (
	"cmp"
	"embed"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/midplane-net/midplane/bench/internal/workload"
)

//go:embed adapters
var adapterSources embed.FS

// An adapter is a worker in C or C++. It is compiled where it runs, so that
// the Go build needs neither cgo nor the peer.
type adapter struct {
	source string // in adapters/
	// flags returns what the compiler needs, or says why the peer is missing.
	flags func() ([]string, error)
	// settings returns the peer's tuning for a job, as environment variables.
	settings func(workload.Job) map[string]any
}

// Programs makes the commands that start workers.
type Programs struct {
	directory string
}

// NewPrograms returns Programs that keep their files until Close.
func NewPrograms() (*Programs, error) {
	directory, err := os.MkdirTemp("", "midplane-bench")
	if err != nil {
		return nil, err
	}
	return &Programs{directory}, os.CopyFS(directory, adapterSources)
}

// Close removes the compiled adapters.
func (p *Programs) Close() error { return os.RemoveAll(p.directory) }

// Prepare makes a system ready to run on this machine, or says why it cannot.
func (p *Programs) Prepare(s *System) error {
	if s.requires != "" {
		if _, err := exec.LookPath(s.requires); err != nil {
			return fmt.Errorf("not installed: %w", err)
		}
	}
	if s.adapter == nil {
		return nil
	}
	if _, err := os.Stat(p.path(s.adapter)); err == nil {
		return nil
	}
	flags, err := s.adapter.flags()
	if err != nil {
		return fmt.Errorf("not installed: %w", err)
	}
	source := filepath.Join(p.directory, "adapters", s.adapter.source)
	arguments := append([]string{"-O3", "-pthread", "-o", p.path(s.adapter), source}, flags...)
	if output, err := exec.Command(compilerFor(source), arguments...).CombinedOutput(); err != nil {
		return fmt.Errorf("compile %s: %w\n%s", s.adapter.source, err, output)
	}
	return nil
}

func compilerFor(source string) string {
	if filepath.Ext(source) == ".cpp" {
		return cmp.Or(os.Getenv("CXX"), "c++")
	}
	return cmp.Or(os.Getenv("CC"), "cc")
}

func (p *Programs) path(a *adapter) string {
	return filepath.Join(p.directory, strings.TrimSuffix(a.source, filepath.Ext(a.source)))
}

// Command returns the command that runs a job. Its system must be prepared.
func (p *Programs) Command(job workload.Job) (*exec.Cmd, error) {
	s, err := Named(job.System)
	if err != nil {
		return nil, err
	}
	if s.adapter != nil {
		return command(p.path(s.adapter), adapterJob(job), s.adapter.settings(job)), nil
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	return command(self, map[string]any{jobVariable: string(encoded)}), nil
}

// adapterJob is a job as workload.h reads it.
func adapterJob(job workload.Job) map[string]any {
	return map[string]any{
		"JOB_KIND":     job.Kind,
		"JOB_SIZE":     job.Size,
		"JOB_DURATION": job.Duration.Nanoseconds(),
		"JOB_INTERVAL": job.Interval.Nanoseconds(),
		"JOB_SENDERS":  job.Senders,
		"JOB_SELF":     job.Self,
	}
}

func command(path string, variables ...map[string]any) *exec.Cmd {
	cmd := exec.Command(path)
	cmd.Env = os.Environ()
	for _, set := range variables {
		for name, value := range set {
			cmd.Env = append(cmd.Env, fmt.Sprintf("%s=%v", name, value))
		}
	}
	return cmd
}
