package config

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/midplane-net/midplane"
)

// A Source is where settings come from: a file, and flags that override it.
type Source struct {
	File   string
	flags  []assignment
	loaded []assignment // by the latest Load, since a pipe can be read only once
}

// An assignment gives a setting one value, or adds one to its list.
type assignment struct {
	name, value string
	line        int // in the file; zero for a flag
}

// AddFlags declares --config and the named settings, or all if none is named.
func (src *Source) AddFlags(flags *pflag.FlagSet, names ...string) {
	flags.SortFlags = false
	flags.StringVarP(&src.File, "config", "c", "", "a TOML `file` with the same settings as the flags, which override it")
	_, all := newSettings()
	all.VisitAll(func(f *pflag.Flag) {
		if len(names) > 0 && !slices.Contains(names, f.Name) {
			return
		}
		f.Value = recorder{Value: f.Value, name: f.Name, source: src}
		if f.DefValue == "[]" {
			f.DefValue = ""
		}
		flags.AddFlag(f)
	})
}

// A recorder keeps a flag's values, so that each reading of the file can be
// overridden again.
type recorder struct {
	pflag.Value
	name   string
	source *Source
}

func (r recorder) Set(value string) error {
	r.source.flags = append(r.source.flags, assignment{name: r.name, value: value})
	return set(r.Value, value)
}

// Load reads the file, if there is one, and applies the flags. It refuses a bad
// value, and leaves it to [Settings.Check] to find what is missing.
func (src *Source) Load() (*Settings, error) {
	assignments, err := src.assignments()
	if err != nil {
		return nil, err
	}
	src.loaded = assignments
	settings, flags := newSettings()
	var errs []error
	for _, a := range assignments {
		if err := a.apply(flags); err != nil {
			errs = append(errs, src.blame(a, err))
		}
	}
	if errs != nil {
		return nil, errors.Join(errs...)
	}
	if err := settings.checkGiven(); err != nil {
		return nil, src.blame(firstBad(assignments))
	}
	return settings, nil
}

// ReadKeys reads the key files that Load found, and names the setting of one that
// is unusable.
func (src *Source) ReadKeys() (keys []midplane.Key, err error) {
	for _, a := range src.loaded {
		if a.name != "key" {
			continue
		}
		key, bad := midplane.ReadKeyFile(a.value)
		if bad != nil {
			return nil, src.blame(a, bad)
		}
		keys = append(keys, key)
	}
	return keys, nil
}

func (src *Source) assignments() ([]assignment, error) {
	if src.File == "" {
		return src.flags, nil
	}
	fromFile, err := readFile(src.File)
	fromFile = slices.DeleteFunc(fromFile, func(a assignment) bool {
		return slices.ContainsFunc(src.flags, func(flag assignment) bool { return flag.name == a.name })
	})
	return append(fromFile, src.flags...), err
}

// firstBad finds the assignment after which the settings stay wrong. One that a
// later assignment makes right, such as a long probe interval, is not it.
func firstBad(assignments []assignment) (culprit assignment, why error) {
	settings, flags := newSettings()
	why = settings.checkGiven()
	for _, a := range assignments {
		_ = a.apply(flags) // each has been applied once already
		if err := settings.checkGiven(); err == nil || why == nil {
			culprit, why = a, err
		}
	}
	return culprit, why
}

func (a assignment) apply(flags *pflag.FlagSet) error {
	flag := flags.Lookup(a.name)
	if err := set(flag.Value, a.value); err != nil {
		return fmt.Errorf("%s cannot be %q: %w", a.name, a.value, err)
	}
	return nil
}

// set says what a value should look like, where the parser's own words would not.
func set(v pflag.Value, text string) error {
	err := v.Set(text)
	switch {
	case err == nil:
		return nil
	case v.Type() == "duration":
		return errors.New("give a time with its unit, such as 500ms or 2s")
	case v.Type() == "bool":
		return errors.New("choose true or false")
	case v.Type() == "uint16":
		return errors.New("give a whole number from 0 to 65535")
	case v.Type() == "int":
		return errors.New("give a whole number")
	}
	return err
}

// A FlagError is a bad value on the command line, as opposed to in the file.
type FlagError struct{ error }

func (src *Source) blame(a assignment, err error) error {
	if a.line == 0 {
		return FlagError{err}
	}
	return lineError(src.File, a.line, err)
}
