package tableio

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding/unicode"

	"github.com/midplane-net/midplane"
	"github.com/midplane-net/midplane/midplanetest"
	"github.com/midplane-net/midplane/table"
)

func openNode(t *testing.T) *midplane.Node {
	t.Helper()
	chassis := midplanetest.New()
	t.Cleanup(func() { _ = chassis.Close() })
	node, err := chassis.Open(midplane.Config{Addr: midplane.MustParseAddr("1.1.1")})
	if err != nil {
		t.Fatal(err)
	}
	return node
}

// An interlude is input with no bytes, that does something when it is reached.
type interlude func()

func (do interlude) Read([]byte) (int, error) {
	do()
	return 0, io.EOF
}

func TestFeed(t *testing.T) {
	node, text := openNode(t), strings.NewReader
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("put a é\r\n")
	for name, c := range map[string]struct {
		input      io.Reader
		then       string // is read as the reign ends, and another follows
		dump, said string
	}{
		"order":    {input: text("put b 1\nput a 2\nput c 3\nsynced\ndelete c\nput b 4"), dump: "put a 2\nput b 4\n"},
		"windows":  {input: text("\ufeffput a 1\r\n\r\nput b 2\r\n"), dump: "put a 1\nput b 2\n"},
		"utf16":    {input: text(utf16), dump: "put a é\n"},
		"listing":  {input: text("put a 1\nput b 2\nbegin\nput b 2\nend\n"), dump: "put b 2\n"},
		"no-begin": {input: text("put a 1\nend\n"), dump: "put a 1\n", said: "line 2: end without begin"},
		"no-end":   {input: text("put a 1\nbegin\n"), dump: "put a 1\n", said: "ends within the listing from line 2"},
		"bad-listing": {
			input: text("put a 1\nbegin\nput a\nput b 2\nend\n"), dump: "put a 1\nput b 2\n",
			said: "line 5: the listing from line 2 deletes nothing: line 3 was rejected",
		},
		"listed-again": {input: text("put a 1\nbegin\nput a\nbegin\nput b 2\nend\n"), dump: "put b 2\n", said: "line 3: no value"},
		"cut-listing": {
			input: text("put a 1\nbegin\nput b"), then: " 2\nend\n", dump: "put a 1\nput b 2\n",
			said: "line 4: the listing from line 2 deletes nothing: this processor has not been the writer throughout",
		},
		"long-key":  {input: text("put " + strings.Repeat("k", 1025) + " 1\nput a 1\n"), dump: "put a 1\n", said: "a key of 1025 bytes"},
		"long-line": {input: text("put b " + strings.Repeat("v", maxLine+1<<16) + "\nput a 1\n"), dump: "put a 1\n", said: "line 1: longer than"},
		"failed-read": {
			input: io.MultiReader(text("put a 1\nput b 2"), iotest.ErrReader(errors.New("broken"))), dump: "put a 1\n", said: "line 2: broken",
		},
	} {
		t.Run(name, func(t *testing.T) {
			var dump, said strings.Builder
			notify := func(format string, args ...any) { fmt.Fprintf(&said, format, args...) }
			done := errors.New("done")
			err := table.Serve(t.Context(), node, name, func(ctx context.Context, w *table.Writer) error {
				first, resign := context.WithCancel(ctx)
				defer resign()
				reigns := make(chan reign, 2)
				reigns <- reign{first, w}
				reigns <- reign{ctx, w}
				if c.then != "" {
					c.input = io.MultiReader(c.input, interlude(resign), text(c.then))
				}
				(&feed{input: c.input, notify: notify, reigns: reigns}).run()
				r := Reading{Table: table.ID{Name: name, Owner: node.Addr().Node()}, Output: &dump, Notify: t.Logf, Progress: func(string) {}}
				if err := r.Dump(ctx, node, 0); err != nil {
					return err
				}
				return done
			})
			if !errors.Is(err, done) || dump.String() != c.dump || !strings.Contains(said.String(), c.said) || c.said == "" && said.Len() > 0 {
				t.Errorf("the table is %q, and it said %q: %v", &dump, &said, err)
			}
		})
	}
}

func TestAStandbyReadsNothing(t *testing.T) {
	reigns := make(chan reign)
	close(reigns)
	ctx, resign := context.WithCancel(t.Context())
	resign()
	input := strings.NewReader("put a 1\n")
	(&feed{input: input, notify: t.Errorf, reigns: reigns, reign: reign{ctx, new(table.Writer)}}).run()
	if int64(input.Len()) != input.Size() {
		t.Errorf("%d bytes are left", input.Len())
	}
}
