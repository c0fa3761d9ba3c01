package midplane_test

import (
	"encoding/hex"
	"encoding/json"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"
	"text/template"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/wire"
	"github.com/midplane-net/midplane/wire/layer"
)

// What is printed cannot reveal a key if it is the same for two keys.
func TestNoWayOfPrintingShowsAKey(t *testing.T) {
	timeless := &slog.HandlerOptions{ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}
	printers := map[string]func(io.Writer, any){
		"slog JSON": func(w io.Writer, v any) { slog.New(slog.NewJSONHandler(w, timeless)).Info("", "value", v) },
		"slog text": func(w io.Writer, v any) { slog.New(slog.NewTextHandler(w, timeless)).Info("", "value", v) },
		"JSON":      func(w io.Writer, v any) { _ = json.NewEncoder(w).Encode(v) },
		"XML":       func(w io.Writer, v any) { _ = xml.NewEncoder(w).Encode(v) },
		"template":  func(w io.Writer, v any) { _ = template.Must(template.New("").Parse("{{.}}")).Execute(w, v) },
	}
	for verb := range strings.FieldsSeq("%v %+v %#v %s %q %x %X %d %o %b %c %U") {
		printers[verb] = func(w io.Writer, v any) { _, _ = fmt.Fprintf(w, verb, v) }
	}
	key, wireKey := new(midplane.Key), new(wire.Key)
	config := &midplane.Config{Keys: make([]midplane.Key, 1)}
	holders := func() []any {
		*key, *wireKey, config.Keys[0] = midplane.NewKey(), midplane.NewKey(), midplane.NewKey()
		return []any{
			*key, key, *wireKey, wireKey, *config, config, config.Keys, layer.NewKeyring(*key),
			map[string]any{"configs": []midplane.Config{*config}}, map[midplane.Key]int{*key: 1},
			struct{ Inner struct{ Key wire.Key } }{struct{ Key wire.Key }{*wireKey}},
		}
	}
	for name, show := range printers {
		for i := range holders() {
			var one, other strings.Builder
			show(&one, holders()[i])
			show(&other, holders()[i])
			if one.String() != other.String() {
				t.Errorf("%s of a %T: %s", name, holders()[i], &one)
			}
		}
	}
}

// Any handler resolves a value, whatever it then does with it.
func TestAKeyResolvesToTextForAnyLogHandler(t *testing.T) {
	if value := slog.AnyValue(midplane.NewKey()).Resolve(); value.Kind() != slog.KindString {
		t.Errorf("a handler gets a value of kind %v", value.Kind())
	}
}

func TestAKeyThatWasHiddenIsNotReadBackAsAnother(t *testing.T) {
	text, err := json.Marshal(midplane.NewKey())
	if err != nil || json.Unmarshal(text, new(midplane.Key)) == nil {
		t.Errorf("%s, %v is read as a key", text, err)
	}
}

func TestAKeyInPlaceOfItsFileIsNotRepeated(t *testing.T) {
	key := midplane.NewKey()
	digits := hex.EncodeToString(key[:])
	_, err := midplane.ReadKeyFile(filepath.Join(t.TempDir(), digits))
	if !errors.Is(err, fs.ErrNotExist) || strings.Contains(err.Error(), digits) {
		t.Errorf("got %v", err)
	}
}
