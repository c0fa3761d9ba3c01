// Capi is libmidplane: the Dial client, for C. `make lib` builds it, and
// midplane.h is its manual.
//
// C never sees a Go pointer. Handles are numbers, and whatever is handed out is
// first copied to C's heap.
package main

func main() {}
