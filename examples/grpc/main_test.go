package main

func Example() {
	main()
	// Output:
	// watch: 1.1.1:health is SERVING
	// watch: Unavailable after the switchover
	// check: 1.1.2:health is SERVING
	// watch: 1.1.2:health is SERVING
	// watch: Unavailable after the crash
	// check: 1.1.1:health is SERVING
}
