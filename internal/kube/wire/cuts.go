package wire

import (
	"maps"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Most of the cost of a pod is decoding fields that compact then drops. They are
// cut from the bytes instead. What is not listed stays, so a field that is new
// or forgotten costs only time. A test holds the result to that of a full decoding.

// cuts lists, by field number, what to take out of a message. Nil takes out the whole field.
type cuts map[protowire.Number]cuts

var (
	containerCuts = cuts{
		2: nil, 3: nil, 4: nil, 5: nil, 14: nil, // image, command, args, workingDir, imagePullPolicy
		7: nil, 19: nil, // env, envFrom
		10: nil, 11: nil, 22: nil, 12: nil, // the probes, lifecycle
		13: nil, 20: nil, // terminationMessagePath and its policy
		9: {3: nil}, // volumeMounts: mountPath
	}
	// image, imageID, containerID, volumeMounts, user
	containerStatusCuts = cuts{6: nil, 7: nil, 8: nil, 12: nil, 13: nil}
	unmanaged           = cuts{1: {17: nil}} // metadata: managedFields
	podCuts             = unmanaged.and(cuts{
		2: { // spec
			2: containerCuts, 20: containerCuts,
			1: {2: {26: {1: nil}}},            // volumes: the sources of a projected one
			7: nil, 15: nil, 33: nil, 34: nil, // nodeSelector, imagePullSecrets, topologySpreadConstraints, ephemeralContainers
		},
		3: {8: containerStatusCuts, 10: containerStatusCuts, 13: nil}, // status
	})
)

// kindCuts says what to take out of each kind of object. Those of the zero kind are for all that it lacks.
type kindCuts map[schema.GroupVersionKind]cuts

func (all kindCuts) of(kind schema.GroupVersionKind) cuts {
	if c, listed := all[kind]; listed {
		return c
	}
	return all[schema.GroupVersionKind{}]
}

var (
	podKind    = v1.SchemeGroupVersion.WithKind("Pod")
	cutsByKind = kindCuts{podKind: podCuts}
	// These also take out what Shrink would drop: managedFields, and a node's images.
	unmanagedCuts = kindCuts{{}: unmanaged}
	shrinkingCuts = kindCuts{{}: unmanaged, podKind: podCuts, v1.SchemeGroupVersion.WithKind("Node"): unmanaged.and(cuts{3: {8: nil}})}
)

// allBut takes out the other fields, up to a number that no message of a pod has reached.
func allBut(kept ...protowire.Number) cuts {
	c := cuts{}
	for number := range protowire.Number(64) {
		if !slices.Contains(kept, number) {
			c[number] = nil
		}
	}
	return c
}

// and returns the cuts with others added, or put in their place.
func (c cuts) and(others cuts) cuts {
	both := maps.Clone(c)
	maps.Copy(both, others)
	return both
}

// appendCut appends the message without the cuts. It reports false for a malformed one.
func (c cuts) appendCut(out, message []byte) (_ []byte, ok bool) {
	for len(message) > 0 {
		number, value, size := nextField(message)
		if size < 0 {
			return nil, false
		}
		field := message[:size]
		message = message[size:]
		switch inner, listed := c[number]; {
		case !listed || inner != nil && value == nil:
			out = append(out, field...)
		case inner != nil:
			out = protowire.AppendTag(out, number, protowire.BytesType)
			start := len(out)
			if out, ok = inner.appendCut(out, value); !ok {
				return nil, false
			}
			var length [10]byte
			out = slices.Insert(out, start, protowire.AppendVarint(length[:0], uint64(len(out)-start))...)
		}
	}
	return out, true
}
