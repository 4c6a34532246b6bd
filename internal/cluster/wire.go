package cluster

import (
	"bytes"
	"context"
	"slices"
	"sync"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
)

// client-go copies an object's bytes out of each wrapper around them, which was a third of
// all garbage. Here they are read in place. Decoded objects never point into them.

var (
	protobufMagic = []byte("k8s\x00")
	buffers       = sync.Pool{New: func() any { return new(bytes.Buffer) }}

	wholeCodecs   = sync.OnceValue(func() wireCodecs { return newWireCodecs(nil) })
	cuttingCodecs = sync.OnceValue(func() wireCodecs { return newWireCodecs(cutsByKind) })
)

// wireCodecs are the usual codecs with a leaner way through protobuf.
type wireCodecs struct {
	runtime.NegotiatedSerializer
	mediaTypes     []runtime.SerializerInfo
	protobuf, json runtime.Decoder
}

func newWireCodecs(cut map[schema.GroupVersionKind]cuts) wireCodecs {
	c := wireCodecs{NegotiatedSerializer: serializer.NewCodecFactory(codecScheme()).WithoutConversion()}
	c.mediaTypes = slices.Clone(c.NegotiatedSerializer.SupportedMediaTypes())
	for i := range c.mediaTypes {
		switch info := &c.mediaTypes[i]; info.MediaType {
		case runtime.ContentTypeProtobuf:
			stream := *info.StreamSerializer
			stream.Serializer = eventSerializer{stream.Serializer}
			info.Serializer, info.StreamSerializer = objectSerializer{info.Serializer, cut}, &stream
			c.protobuf = c.DecoderToVersion(info.Serializer, nil)
		case runtime.ContentTypeJSON:
			c.json = c.DecoderToVersion(info.Serializer, nil)
		}
	}
	return c
}

func (c wireCodecs) SupportedMediaTypes() []runtime.SerializerInfo { return c.mediaTypes }

// Decode takes either of the encodings that kind.accept asks for.
func (c wireCodecs) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	if bytes.HasPrefix(data, protobufMagic) {
		return c.protobuf.Decode(data, defaults, into)
	}
	return c.json.Decode(data, defaults, into)
}

// fetch sends the request and returns its reply, which only a decoder gets to see.
func fetch(ctx context.Context, req *rest.Request, decoder runtime.Decoder) (runtime.Object, error) {
	body, err := req.Stream(ctx)
	if err != nil {
		return nil, err
	}
	defer body.Close()
	buffer := buffers.Get().(*bytes.Buffer)
	defer buffers.Put(buffer)
	buffer.Reset()
	if _, err := buffer.ReadFrom(body); err != nil || decoder == nil {
		return nil, err
	}
	return runtime.Decode(decoder, buffer.Bytes())
}

// firstTwo returns fields 1 and 2 of a message, or nils if it is malformed.
func firstTwo(message []byte) (first, second []byte) {
	for len(message) > 0 {
		number, wireType, size := protowire.ConsumeField(message)
		switch {
		case size < 0:
			return nil, nil
		case wireType != protowire.BytesType:
		case number == 1:
			first, _ = protowire.ConsumeBytes(message[1:])
		case number == 2:
			second, _ = protowire.ConsumeBytes(message[1:])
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

// objectSerializer reads objects and lists. It leaves whatever is unusual to the serializer within.
type objectSerializer struct {
	runtime.Serializer
	cuts map[schema.GroupVersionKind]cuts
}

func (s objectSerializer) Decode(data []byte, defaults *schema.GroupVersionKind, into runtime.Object) (runtime.Object, *schema.GroupVersionKind, error) {
	envelope, enveloped := bytes.CutPrefix(data, protobufMagic)
	typeMeta, raw := firstTwo(envelope)
	apiVersion, kind := firstTwo(typeMeta)
	gvk := schema.FromAPIVersionAndKind(string(apiVersion), string(kind))
	object, _ := codecScheme().New(gvk) // nil for an unknown kind
	message, known := object.(interface{ Unmarshal([]byte) error })
	if !enveloped || !known || raw == nil || into != nil {
		return s.Serializer.Decode(data, defaults, into)
	}
	if c := s.cuts[gvk]; c != nil {
		buffer := buffers.Get().(*bytes.Buffer)
		defer buffers.Put(buffer)
		buffer.Reset()
		buffer.Grow(len(raw))
		if cut, ok := c.appendCut(buffer.AvailableBuffer(), raw); ok {
			raw = cut
		}
	}
	if err := message.Unmarshal(raw); err != nil {
		return nil, &gvk, err
	}
	object.GetObjectKind().SetGroupVersionKind(gvk)
	return object, &gvk, nil
}
