// Package wire turns the server's bytes into objects, and those into what a cache keeps of them.
package wire

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"

	"github.com/trimtab/controller-manager/internal/kube"
)

// client-go copies an object's bytes out of each wrapper around them, which was a third of
// all garbage. Here they are read in place. Decoded objects never point into them.

var (
	protobufMagic = []byte("k8s\x00")
	buffers       = sync.Pool{New: func() any { return new(bytes.Buffer) }}

	ErrMalformed = errors.New("the reply is malformed")

	Whole   = sync.OnceValue(func() Codecs { return newWireCodecs(unmarshalWhole, newPlainJSON) })
	Cutting = sync.OnceValue(func() Codecs { return newWireCodecs(cutsByKind.unmarshal, newPlainJSON) })
	// Unmanaged is Whole, and Sharing is Cutting, for objects that go straight to Shrink.
	Unmanaged = sync.OnceValue(func() Codecs { return newWireCodecs(unmanagedCuts.unmarshal, newPlainJSON) })
	Sharing   = sync.OnceValue(func() Codecs { return newWireCodecs(sharingParts(), newPlainJSON) })

	unmarshalWhole = kindCuts{}.unmarshal
)

// unmarshaler decodes the protobuf message of one object.
type unmarshaler func(schema.GroupVersionKind, []byte) (runtime.Object, error)

// Codecs are the usual codecs with a leaner way through protobuf.
type Codecs struct {
	runtime.NegotiatedSerializer
	mediaTypes     []runtime.SerializerInfo
	protobuf, json runtime.Decoder
	unmarshal      unmarshaler
}

func newWireCodecs(unmarshal unmarshaler, wrapJSON func(runtime.Serializer) runtime.Serializer) Codecs {
	c := Codecs{unmarshal: unmarshal, NegotiatedSerializer: serializer.NewCodecFactory(kube.Scheme()).WithoutConversion()}
	c.mediaTypes = slices.Clone(c.NegotiatedSerializer.SupportedMediaTypes())
	for i := range c.mediaTypes {
		switch info := &c.mediaTypes[i]; info.MediaType {
		case runtime.ContentTypeProtobuf:
			stream := *info.StreamSerializer
			stream.Serializer = eventSerializer{stream.Serializer}
			info.Serializer, info.StreamSerializer = objectSerializer{info.Serializer, unmarshal}, &stream
			c.protobuf = c.DecoderToVersion(info.Serializer, nil)
		case runtime.ContentTypeJSON:
			info.Serializer = wrapJSON(info.Serializer)
			c.json = c.DecoderToVersion(info.Serializer, nil)
		}
	}
	return c
}

func (c Codecs) SupportedMediaTypes() []runtime.SerializerInfo { return c.mediaTypes }

// Decode takes either of the encodings that kind.accept asks for.
func (c Codecs) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if bytes.HasPrefix(data, protobufMagic) {
		return c.protobuf.Decode(data, defaults, into)
	}
	return c.json.Decode(data, defaults, into)
}

// Read sends the request and puts its reply in the buffer.
func Read(ctx context.Context, req *rest.Request, reply *bytes.Buffer) error {
	body, err := req.Stream(ctx)
	if err != nil {
		return err
	}
	defer body.Close()
	reply.Reset()
	_, err = reply.ReadFrom(body)
	return err
}

// Fetch sends the request and returns its reply, which only a decoder gets to see.
func Fetch(ctx context.Context, req *rest.Request, decoder runtime.Decoder) (runtime.Object, error) {
	reply := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(reply)
	if err := Read(ctx, req, reply); err != nil || decoder == nil {
		return nil, err
	}
	return runtime.Decode(decoder, reply.Bytes())
}

// nextField splits off a message's first field, which is malformed if size is negative.
// The value is nil unless the field is one of bytes, as a message or a string is.
func nextField(message []byte) (_ protowire.Number, value []byte, size int) {
	number, wireType, tagSize := protowire.ConsumeTag(message)
	switch {
	case tagSize < 0, wireType == protowire.StartGroupType: // the API has no groups
		return 0, nil, -1
	case wireType == protowire.BytesType:
		value, size = protowire.ConsumeBytes(message[tagSize:])
	default:
		size = protowire.ConsumeFieldValue(number, wireType, message[tagSize:])
	}
	if size < 0 {
		return 0, nil, -1
	}
	return number, value, tagSize + size
}

// firstTwo returns fields 1 and 2 of a wrapper, or nils if it is malformed or repeats one.
func firstTwo(message []byte) (first, second []byte) {
	const lastKnown = 4 // up to here, each wrapper's fields are all of bytes
	for len(message) > 0 {
		number, value, size := nextField(message)
		switch {
		case size < 0, number <= lastKnown && value == nil, number == 1 && first != nil, number == 2 && second != nil:
			return nil, nil
		case number == 1:
			first = value
		case number == 2:
			second = value
		}
		message = message[size:]
	}
	return first, second
}

// eventSerializer reads watch events. Their object is decoded before the next one is read.
type eventSerializer struct{ runtime.Serializer }

func (s eventSerializer) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	eventType, extension := firstTwo(data)
	raw, _ := firstTwo(extension)
	event, ok := into.(*metav1.WatchEvent)
	if !ok || raw == nil {
		return s.Serializer.Decode(data, defaults, into)
	}
	event.Type, event.Object.Raw = string(eventType), raw
	return event, defaults, nil
}

// objectSerializer reads objects. It leaves whatever is unusual to the serializer within.
type objectSerializer struct {
	runtime.Serializer
	unmarshal unmarshaler
}

func (s objectSerializer) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	gvk, raw := unwrap(data)
	if raw == nil && bytes.HasPrefix(data, protobufMagic) {
		return nil, nil, ErrMalformed // the serializer within would make an empty object or list of it
	}
	if !kube.Scheme().Recognizes(gvk) || into != nil {
		return s.Serializer.Decode(data, defaults, into)
	}
	object, err := s.unmarshal(gvk, raw)
	if err != nil {
		return nil, &gvk, err
	}
	object.GetObjectKind().SetGroupVersionKind(gvk)
	return object, &gvk, nil
}

// unwrap opens a protobuf envelope. For anything else the kind is empty.
func unwrap(data []byte) (_ schema.GroupVersionKind, raw []byte) {
	envelope, enveloped := bytes.CutPrefix(data, protobufMagic)
	typeMeta, raw := firstTwo(envelope)
	if !enveloped || raw == nil {
		return schema.GroupVersionKind{}, nil
	}
	apiVersion, kind := firstTwo(typeMeta)
	return schema.FromAPIVersionAndKind(string(apiVersion), string(kind)), raw
}

func (all kindCuts) unmarshal(gvk schema.GroupVersionKind, raw []byte) (runtime.Object, error) {
	object, _ := kube.Scheme().New(gvk) // nil for an unknown kind
	message, known := object.(interface{ Unmarshal([]byte) error })
	if !known {
		return nil, fmt.Errorf("%s has no protobuf encoding", gvk)
	}
	if c := all.of(gvk); c != nil {
		buffer := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
		buffer.Grow(len(raw))
		if cut, ok := c.appendCut(buffer.AvailableBuffer(), raw); ok {
			raw = cut
		}
	}
	return object, message.Unmarshal(raw)
}
