package transport

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/rest"

	"github.com/trimtab/controller-manager/internal/kube"
	"github.com/trimtab/controller-manager/internal/kube/wire"
	"github.com/trimtab/controller-manager/internal/objects/unknown"
)

// Protobuf is fast, but our types drop the fields that they lack. So with a server that
// is newer than they are, whatever we may write back or copy travels as JSON.

// KeepUnknownFields says whether the server may have fields that our types lack. Call it while no cache runs.
func (c *Connection) KeepUnknownFields(keep bool) { c.KeepsUnknown.Store(keep) }

// KeepsUnknownOf leaves out pods, which are many, and metadata: both are only ever patched.
func (c *Connection) KeepsUnknownOf(k kube.Kind) bool {
	return c.KeepsUnknown.Load() && k.Form != kube.MetadataOnly && (k.Form == kube.InFull || k.Kind != "Pod")
}

// Accept returns the media types to ask for.
func (c *Connection) Accept(k kube.Kind, list bool) string {
	if c.KeepsUnknownOf(k) {
		return runtime.ContentTypeJSON
	}
	return k.Accept(list)
}

// Carry makes the object, which must be the caller's own copy, the body of the request.
func (c *Connection) Carry(req *rest.Request, k kube.Kind, o runtime.Object) (*rest.Request, error) {
	if !c.KeepsUnknown.Load() {
		body, err := runtime.Encode(wire.Whole().EncoderForVersion(protobuf.NewSerializer(kube.Scheme(), kube.Scheme()), k.GroupVersion()), o)
		return req.SetHeader("Content-Type", runtime.ContentTypeProtobuf).Body(body), err
	}
	o.GetObjectKind().SetGroupVersionKind(k.GroupVersion().WithKind(k.Kind))
	body, err := unknown.Marshal(o)
	return req.SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body), err
}

// reader reads as the manager, and decodes with its codecs.
type reader struct {
	*rest.RESTClient
	codecs wire.Codecs
	// typed are for objects that do not go to Shrink.
	typed wire.Codecs
}

// readerOf returns the kind's reader. Only a whole kind gets all of a pod's fields.
func (c *Connection) readerOf(k kube.Kind) reader {
	switch {
	case c.KeepsUnknownOf(k):
		return c.keepingReader
	case k.Form == kube.InFull:
		return c.wholeReader
	default:
		return c.sharingReader
	}
}

// Decoder reads the replies about the kind. They are of use only once shrunk.
func (c *Connection) Decoder(k kube.Kind) wire.Codecs { return c.readerOf(k).codecs }

// TypedDecoder reads them in the API's own types, with their managedFields unless they are pods.
func (c *Connection) TypedDecoder(k kube.Kind) wire.Codecs { return c.readerOf(k).typed }
