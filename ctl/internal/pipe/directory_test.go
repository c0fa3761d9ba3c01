package pipe

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/midplane-net/midplane"
)

func TestARepeatNeverWritesIntoAFileThatWasHandedOut(t *testing.T) {
	dir, message := filepath.Join(t.TempDir(), "new", "folder"), midplane.Message{Stream: 1, ID: 1, Data: []byte("first")}
	var paths strings.Builder
	sink, err := ToDirectory(dir, &paths)
	if err == nil {
		err = sink.write([]midplane.Message{message})
	}
	if err != nil {
		t.Fatal(err)
	}
	reader, err := os.Open(strings.TrimSpace(paths.String()))
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = reader.Close() }()

	message.Data = []byte("again")
	if err := sink.write([]midplane.Message{message}); err != nil {
		t.Fatal(err)
	}
	if data, err := io.ReadAll(reader); err != nil || string(data) != "first" {
		t.Errorf("its reader got %q and %v", data, err)
	}
	if files, err := os.ReadDir(dir); err != nil || len(files) != 1 {
		t.Errorf("the directory has %v: %v", files, err)
	}
}
