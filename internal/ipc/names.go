package ipc

import (
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/midplane-net/midplane/inspect"
)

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
