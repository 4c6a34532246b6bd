package engine

// usualStack is what a reconcile with a write needs.
const usualStack = 24 << 10

// growStack is called first in a new goroutine. Left alone, the stack doubles three
// times at full depth, and moving all its frames each time is slow.
//
//go:noinline
func growStack() {
	var frame [usualStack]byte
	keep(frame[:])
}

//go:noinline
func keep([]byte) {}
