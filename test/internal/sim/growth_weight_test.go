package sim

import (
	"path"
	"reflect"
	"strings"
)

// A weight is all that an engine can reach of its own state. It is found by
// reflection, so that a map or a slice is counted from the day that it is added.
type weight struct {
	bytes   int
	entries map[string]int // by the field that holds them
	seen    map[uintptr]bool
}

func weigh(card *Card) weight {
	w := weight{entries: map[string]int{}, seen: map[uintptr]bool{}}
	w.add(reflect.ValueOf(card.Engine), "")
	return w
}

func (w *weight) add(v reflect.Value, field string) {
	switch v.Kind() {
	case reflect.Pointer:
		if !v.IsNil() && !w.seen[v.Pointer()] && isState(v.Type().Elem()) {
			w.seen[v.Pointer()] = true
			w.bytes += int(v.Type().Elem().Size())
			w.add(v.Elem(), field)
		}
	case reflect.Struct:
		w.addStruct(v, field)
	case reflect.Map:
		w.entries[field] += v.Len()
		w.bytes += v.Len() * int(v.Type().Key().Size()+v.Type().Elem().Size())
		for key, value := range v.Seq2() {
			w.add(key, field)
			w.add(value, field)
		}
	case reflect.Slice:
		if v.Type().Elem().Kind() != reflect.Uint8 { // those are mostly views of frames
			w.entries[field] += v.Len()
			w.bytes += v.Cap() * int(v.Type().Elem().Size())
			w.addElements(v, field)
		}
	case reflect.Array:
		w.addElements(v, field)
	default:
	}
}

func (w *weight) addElements(v reflect.Value, field string) {
	for i := range v.Len() {
		w.add(v.Index(i), field)
	}
}

func (w *weight) addStruct(v reflect.Value, field string) {
	switch t := v.Type(); {
	case strings.HasPrefix(t.Name(), "Deque["):
		slots := v.FieldByName("slots")
		w.add(slots, field)
		w.entries[field] += int(v.FieldByName("used").Int()) - slots.Len()
	case isState(t):
		for i := range t.NumField() {
			w.add(v.Field(i), t.String()+"."+t.Field(i).Name)
		}
	}
}

func isState(t reflect.Type) bool {
	switch path.Base(t.PkgPath()) {
	case "engine", "fastpath", "send", "receive", "recovery", "memory", "slowpath", "control":
		return true
	}
	return false
}
