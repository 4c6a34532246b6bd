package cluster

import (
	"bytes"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/runtime"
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
	podCuts             = cuts{
		1: {17: nil}, // metadata: managedFields
		2: { // spec
			2: containerCuts, 20: containerCuts,
			1: {2: {26: {1: nil}}},            // volumes: the sources of a projected one
			7: nil, 15: nil, 33: nil, 34: nil, // nodeSelector, imagePullSecrets, topologySpreadConstraints, ephemeralContainers
		},
		3: {8: containerStatusCuts, 10: containerStatusCuts, 13: nil}, // status
	}
)

// envelopes maps how the server's encoding of a kind begins to the cuts in what follows.
var envelopes = []struct {
	prefix []byte
	cuts   cuts
}{
	{[]byte("k8s\x00\x0a\x09\x0a\x02v1\x12\x03Pod"), cuts{2: podCuts}},
	{[]byte("k8s\x00\x0a\x0d\x0a\x02v1\x12\x07PodList"), cuts{2: {2: podCuts}}},
}

// appendCut appends the message without the cuts. It reports false for a malformed one.
func (c cuts) appendCut(out, message []byte) (_ []byte, ok bool) {
	for len(message) > 0 {
		number, wireType, size := protowire.ConsumeField(message)
		if size < 0 {
			return nil, false
		}
		field := message[:size]
		message = message[size:]
		switch inner, listed := c[number]; {
		case !listed || wireType != protowire.BytesType:
			out = append(out, field...)
		case inner != nil:
			value, _ := protowire.ConsumeBytes(field[protowire.SizeTag(number):])
			out = protowire.AppendTag(out, number, wireType)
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

// cuttingSerializer decodes pods only as far as compact reads them, and all else in full.
type cuttingSerializer struct{ runtime.Serializer }

func (s cuttingSerializer) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	for _, e := range envelopes {
		if rest, is := bytes.CutPrefix(data, e.prefix); is {
			if cut, ok := e.cuts.appendCut(append(make([]byte, 0, len(data)/3), e.prefix...), rest); ok {
				data = cut
			}
		}
	}
	return s.Serializer.Decode(data, defaults, into)
}

type cuttingCodecs struct {
	runtime.NegotiatedSerializer
	mediaTypes []runtime.SerializerInfo
}

func (c cuttingCodecs) SupportedMediaTypes() []runtime.SerializerInfo { return c.mediaTypes }

func cutting(codecs runtime.NegotiatedSerializer) runtime.NegotiatedSerializer {
	mediaTypes := slices.Clone(codecs.SupportedMediaTypes())
	for i, info := range mediaTypes {
		if info.MediaType == runtime.ContentTypeProtobuf {
			mediaTypes[i].Serializer = cuttingSerializer{info.Serializer}
		}
	}
	return cuttingCodecs{NegotiatedSerializer: codecs, mediaTypes: mediaTypes}
}
