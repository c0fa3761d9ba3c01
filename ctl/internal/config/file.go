package config

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/pelletier/go-toml/v2/unstable"
	"github.com/spf13/pflag"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const (
	maxFileSize = 1 << 20
	// maxSyntax bounds what is neither comment, string nor space, since the TOML
	// library takes quadratic time. All settings together need a fifth of it.
	maxSyntax = 2048
)

// readFile returns a file's settings in order. It walks the syntax tree, since
// decoded values no longer know their lines.
func readFile(path string) ([]assignment, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	if syntaxSize(text) > maxSyntax {
		return nil, fmt.Errorf("%s has over %d bytes besides comments and strings, more than all the settings need: is it the right file?", path, maxSyntax)
	}
	text = plainSpaces(text)
	if err := checkSyntax(path, text); err != nil {
		return nil, err
	}
	var assignments []assignment
	var errs []error
	var parser unstable.Parser
	_, flags := newSettings()
	for parser.Reset(text); parser.NextExpression(); {
		expression := parser.Expression()
		var parts []string
		var offset uint32
		for key := expression.Key(); key.Next(); {
			parts, offset = append(parts, string(key.Node().Data)), key.Node().Raw.Offset
		}
		name, line := strings.Join(parts, "."), 1+bytes.Count(text[:offset], []byte("\n"))
		values, err := valuesOf(expression, name, flags)
		if err != nil {
			errs = append(errs, lineError(path, line, err))
		}
		for _, value := range values {
			if (name == "key" || name == "socket") && value != "" && !filepath.IsAbs(value) {
				value = filepath.Join(filepath.Dir(path), value)
			}
			assignments = append(assignments, assignment{name, value, line})
		}
	}
	return assignments, errors.Join(append(errs, parser.Error())...)
}

func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxFileSize+1))
	if len(text) > maxFileSize {
		return nil, fmt.Errorf("%s is over %d bytes, too long for a configuration file", path, maxFileSize)
	}
	return text, err
}

func valuesOf(expression *unstable.Node, name string, flags *pflag.FlagSet) (values []string, err error) {
	flag := flags.Lookup(name)
	switch {
	case expression.Kind != unstable.KeyValue:
		return nil, fmt.Errorf("the file has no sections: remove [%s]", name)
	case flag == nil:
		if respelled := strings.ToLower(strings.ReplaceAll(name, "_", "-")); flags.Lookup(respelled) != nil {
			return nil, fmt.Errorf("unknown setting %q: write %s", name, respelled)
		}
		return nil, fmt.Errorf("unknown setting %q: the settings are the flags of midplanectl run", name)
	}
	nodes := []*unstable.Node{expression.Value()}
	if _, isList := flag.Value.(pflag.SliceValue); isList && nodes[0].Kind == unstable.Array {
		nodes = nil
		for items := expression.Value().Children(); items.Next(); {
			nodes = append(nodes, items.Node())
		}
	}
	for _, node := range nodes {
		if node.Kind == unstable.Array || node.Kind == unstable.InlineTable {
			return nil, fmt.Errorf("%s takes a plain value, not a list or a table", name)
		}
		values = append(values, string(node.Data))
	}
	return values, nil
}

// keyDigits match a key that was written in place of its file.
var keyDigits = regexp.MustCompile(`[[:xdigit:]]{64,}`)

func lineError(path string, line int, err error) error {
	why := strings.NewReplacer("midplane: ", "", "toml: ", "").Replace(err.Error())
	return fmt.Errorf("%s, line %d: %s", path, line, keyDigits.ReplaceAllString(why, "(secret key)"))
}
