package cluster

import (
	"bytes"
	"crypto/sha256"
	"runtime"
	"sync"
	"weak"
)

// Encodable is an API type. Its protobuf encoding sorts maps, so equal values encode alike.
type Encodable interface{ Marshal() ([]byte, error) }

// SameEncoding reports whether the server would store the two alike. That is
// many times quicker to tell than equality by reflection.
func SameEncoding[T Encodable](a, b T) bool {
	encodedA, errA := a.Marshal()
	encodedB, errB := b.Marshal()
	return errA == nil && errB == nil && bytes.Equal(encodedA, encodedB)
}

type digest [sha256.Size]byte

// pool shares equal values, and forgets each when its last user does.
type pool[T any] struct {
	mu     sync.Mutex
	values map[digest]weak.Pointer[T]
}

func newPool[T any]() *pool[T] { return &pool[T]{values: map[digest]weak.Pointer[T]{}} }

// get returns the value that was built for an equal source, or builds it.
func (p *pool[T]) get(source Encodable, build func() *T) *T {
	encoded, err := source.Marshal()
	if err != nil {
		return build()
	}
	// Users choose the contents, so a weaker hash could give one pod another's labels.
	sum := digest(sha256.Sum256(encoded))
	p.mu.Lock()
	defer p.mu.Unlock()
	if value := p.values[sum].Value(); value != nil {
		return value
	}
	value := build()
	p.values[sum] = weak.Make(value)
	runtime.AddCleanup(value, p.forget, sum)
	return value
}

func (p *pool[T]) forget(sum digest) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.values[sum].Value() == nil {
		delete(p.values, sum)
	}
}
