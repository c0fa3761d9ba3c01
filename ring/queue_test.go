package ring

import (
	"math"
	"runtime"
	"sync"
	"testing"

	"pgregory.net/rapid"
)

func TestAQueueIsFirstInFirstOutAcrossTheWrap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size, start := 1<<rapid.IntRange(0, 3).Draw(t, "order"), math.MaxUint32-rapid.Uint32Range(0, 10).Draw(t, "before the wrap")
		q := NewQueue[int](size)
		q.head.Store(start)
		q.tail.Store(start)
		pushed, popped := 0, 0
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				if ok := q.Push(&pushed); ok != (pushed-popped < size) {
					t.Fatalf("Push is %v with %d items", ok, pushed-popped)
				} else if ok {
					pushed++
				}
			},
			"pop": func(t *rapid.T) {
				var item int
				if ok := q.Pop(&item); ok != (popped < pushed) || ok && item != popped {
					t.Fatalf("got %d and %v, after %d of %d", item, ok, popped, pushed)
				} else if ok {
					popped++
				}
			},
		})
	})
}

func TestAQueueJoinsTwoGoroutines(t *testing.T) {
	const count = 20_000
	q := NewQueue[[2]int](64)
	var producer sync.WaitGroup
	defer producer.Wait()
	producer.Go(func() {
		for i := range count {
			for !q.Push(&[2]int{i, -i}) {
				runtime.Gosched()
			}
		}
	})
	for i := range count {
		var item [2]int
		for !q.Pop(&item) {
			runtime.Gosched()
		}
		if item != [2]int{i, -i} && !t.Failed() {
			t.Errorf("item %d is %v", i, item)
		}
	}
}

func TestADequeIsASliceThatShrinksAtTheFront(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var d Deque[int]
		var model []int
		t.Repeat(map[string]func(*rapid.T){
			"push": func(t *rapid.T) {
				for _, item := range rapid.SliceOfN(rapid.Int(), 1, 3).Draw(t, "items") {
					slot := d.Push()
					if *slot != 0 {
						t.Fatalf("a new item is %d", *slot)
					}
					*slot, model = item, append(model, item)
				}
			},
			"pop": func(t *rapid.T) {
				if len(model) == 0 {
					t.Skip()
				}
				if got := d.Pop(); got != model[0] {
					t.Fatalf("got %d from %v", got, model)
				}
				model = model[1:]
			},
			"": func(t *rapid.T) {
				if d.Len() != len(model) || !panics(func() { d.At(len(model)) }) || !panics(func() { d.At(-1) }) {
					t.Fatalf("it does not end after %d items", len(model))
				}
				for i, want := range model {
					if *d.At(i) != want {
						t.Fatalf("item %d of %v is %d", i, model, *d.At(i))
					}
				}
			},
		})
	})
}
