package cluster

import (
	"cmp"
	"slices"
)

// ByName orders objects of one namespace.
func ByName[T Object](a, b T) int { return cmp.Compare(a.GetName(), b.GetName()) }

// FirstByName picks one of several objects, the same each time, for a reason to name.
func FirstByName[T Object](objects []T) T { return slices.MinFunc(objects, ByName) }

// OlderFirst orders objects by creation. Names break ties, so that a new leader agrees with the old.
func OlderFirst[T Object](a, b T) int {
	return cmp.Or(a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time), cmp.Compare(a.GetName(), b.GetName()))
}
