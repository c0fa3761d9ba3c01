package layer

import (
	"fmt"
	"strings"
	"testing"

	"github.com/midplane-net/midplane/wire"
)

func TestAKeyringDoesNotPrintItsKeys(t *testing.T) {
	keyring := NewKeyring(wire.Key{0xab, 0xcd, 0xef})
	for verb, key := range map[string]string{"%v": "171 205 239", "%+v": "171 205 239", "%#v": "0xab, 0xcd, 0xef", "%x": "abcdef"} {
		if text := fmt.Sprintf(verb, keyring); strings.Contains(text, key) {
			t.Errorf("%s shows %s", verb, text)
		}
	}
}
