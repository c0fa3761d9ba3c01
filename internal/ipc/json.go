package ipc

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/midplane-net/midplane/inspect"
	"github.com/midplane-net/midplane/wire"
)

// JSON would not carry every name, or any key, as it is.

// quoteName protects a name that is no UTF-8, which JSON would alter.
func quoteName(name string) string {
	if utf8.ValidString(name) && !strings.HasPrefix(name, `"`) {
		return name
	}
	return strconv.Quote(name)
}

func unquoteName(text string) string {
	if name, err := strconv.Unquote(text); err == nil && text[0] == '"' {
		return name
	}
	return text
}

// convertNames changes, in place, the names of the streams in a call's result.
func convertNames(result any, convert func(string) string) {
	switch result := result.(type) {
	case *senderReport:
		result.Stream.Name = convert(result.Stream.Name)
	case *[]inspect.Stream:
		for i, stream := range *result {
			(*result)[i].Name = convert(stream.Name)
		}
	case *inspect.Directory:
		for i, name := range result.Names {
			result.Names[i].Name = convert(name.Name)
		}
	case *[]inspect.Event:
		for i, event := range *result {
			(*result)[i].Stream = convert(event.Stream)
		}
	case *[]inspect.Client:
		for _, client := range *result {
			for i, handle := range client.Handles {
				client.Handles[i].Name = convert(handle.Name)
			}
		}
	}
}

// bareKeys go into JSON as their bytes, which a key would hide.
type bareKeys []wire.Key

func (keys bareKeys) MarshalJSON() ([]byte, error) {
	bare := make([][len(wire.Key{})]byte, len(keys))
	for i, key := range keys {
		bare[i] = key
	}
	return json.Marshal(bare)
}
