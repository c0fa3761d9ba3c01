package ipc

import (
	"encoding/json"

	"github.com/midplane-net/midplane/wire"
)

// bareKeys go into JSON as their bytes, which a key would hide.
type bareKeys []wire.Key

func (keys bareKeys) MarshalJSON() ([]byte, error) {
	bare := make([][len(wire.Key{})]byte, len(keys))
	for i, key := range keys {
		bare[i] = key
	}
	return json.Marshal(bare)
}
