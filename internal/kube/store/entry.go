package store

import (
	"sync"
	"weak"

	appsv1 "k8s.io/api/apps/v1"
	v1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trimtab/controller-manager/internal/kube"
)

// entry lets an update leave alone the indexes whose terms did not change. It has at most one of its fields.
type entry struct {
	plain  kube.Object
	packed interface {
		unpack() kube.Object
		unpackMetadata() kube.Object
		standing() Standing
	}
}

// Standing is what a dependent needs to know of its owner.
type Standing struct {
	UID      types.UID
	Deleting bool
}

func standingOf(o kube.Object) Standing {
	return Standing{UID: o.GetUID(), Deleting: o.GetDeletionTimestamp() != nil}
}

// entryOf packs the kinds that grow with the pods, are full of small parts, and are read only when something changes.
// In heap profiles at 20,000 pods they take 11 MB in place of about 29, and the collector need not look inside.
func entryOf(o kube.Object) entry {
	switch o := o.(type) {
	case *stowed:
		return o.entry
	case *appsv1.Deployment:
		return pack(o)
	case *appsv1.ReplicaSet:
		return pack(o)
	case *v1.Endpoints:
		return pack(o)
	case *discoveryv1.EndpointSlice:
		return pack(o)
	default:
		return entry{plain: o}
	}
}

// stowed stands in for a packed object, of which it shows only who it is.
type stowed struct {
	metav1.ObjectMeta
	entry entry
}

// Stow packs an item of a list ahead of Replace, which alone can use the result. So the list is never unpacked as a whole.
func Stow(o kube.Object) kube.Object {
	e := entryOf(o)
	if e.packed == nil {
		return o
	}
	return &stowed{entry: e, ObjectMeta: metav1.ObjectMeta{Namespace: o.GetNamespace(), Name: o.GetName(), UID: o.GetUID(), ResourceVersion: o.GetResourceVersion()}}
}

func (e entry) object() kube.Object {
	if e.packed != nil {
		return e.packed.unpack()
	}
	return e.plain
}

// metadata returns the object, or only its metadata if that is quicker.
func (e entry) metadata() kube.Object {
	if e.packed != nil {
		return e.packed.unpackMetadata()
	}
	return e.plain
}

func (e entry) standing() Standing {
	switch {
	case e.packed != nil:
		return e.packed.standing()
	case e.plain != nil:
		return standingOf(e.plain)
	default:
		return Standing{}
	}
}

type message[T any] interface {
	*T
	kube.Whole
	Unmarshal([]byte) error
	Size() int
}

// packed is an object as protobuf. For as long as anyone holds the decoded object,
// all readers get that very one, so none can tell that it was ever packed.
type packed[T any, P message[T]] struct {
	encoded []byte
	stands  Standing

	mu      sync.Mutex
	decoded weak.Pointer[T]
}

func pack[T any, P message[T]](o P) entry {
	encoded, err := o.Marshal()
	if err != nil {
		return entry{plain: o}
	}
	return entry{packed: &packed[T, P]{encoded: encoded, stands: standingOf(o), decoded: weak.Make((*T)(o))}}
}

func (p *packed[T, P]) standing() Standing { return p.stands }

func (p *packed[T, P]) unpack() kube.Object {
	p.mu.Lock()
	defer p.mu.Unlock()
	if o := p.decoded.Value(); o != nil {
		return P(o)
	}
	o := P(new(T))
	if err := o.Unmarshal(p.encoded); err != nil {
		panic(err) // the type's own encoder wrote these bytes
	}
	o.SetUID(p.stands.UID) // whoever remembers it then shares this copy
	o.Size()               // a quantity stores its text when it is first encoded, which must be before the object is shared
	p.decoded = weak.Make((*T)(o))
	return o
}

func (p *packed[T, P]) unpackMetadata() kube.Object {
	p.mu.Lock()
	defer p.mu.Unlock()
	if o := p.decoded.Value(); o != nil {
		return P(o)
	}
	// Every type has its metadata in field 1, and this one skips the others.
	var partial metav1.PartialObjectMetadata
	if err := partial.Unmarshal(p.encoded); err != nil {
		panic(err) // as in unpack
	}
	return &partial.ObjectMeta
}
