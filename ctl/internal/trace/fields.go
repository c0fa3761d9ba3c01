package trace

import (
	"fmt"
	"reflect"
	"strings"

	"github.com/midplane-net/midplane/wire"
)

// fields shows the fields of a pointed-to struct that are not zero. It reflects,
// so that a new record or field shows with no change here.
func fields(pointer any) string {
	return strings.Join(appendFields(nil, "", reflect.ValueOf(pointer).Elem()), " ")
}

func appendFields(shown []string, prefix string, record reflect.Value) []string {
	for field, value := range record.Fields() {
		name := prefix + strings.ToLower(field.Name)
		switch {
		case !field.IsExported() || value.IsZero() || value.Kind() == reflect.Slice && value.Len() == 0:
		case field.Anonymous:
			shown = appendFields(shown, prefix, value)
		case value.Kind() == reflect.Struct:
			shown = appendFields(shown, name+".", value)
		case value.Kind() == reflect.Slice && value.Type().Elem().Kind() == reflect.Struct:
			var items []string
			for _, item := range value.Seq2() {
				items = append(items, "{"+fields(item.Addr().Interface())+"}")
			}
			shown = append(shown, name+"=["+strings.Join(items, " ")+"]")
		case value.Kind() == reflect.Bool:
			shown = append(shown, name)
		default:
			shown = append(shown, name+"="+show(value.Interface()))
		}
	}
	return shown
}

func show(value any) string {
	switch v := value.(type) {
	case string, wire.Reason:
		return fmt.Sprintf("%q", v)
	case wire.Term:
		return fmt.Sprint(v.Counter())
	case wire.Tag:
		return fmt.Sprintf("%016x", uint64(v))
	case wire.Incarnation:
		return show(v.Tag())
	}
	return fmt.Sprintf("%+v", value)
}
