//go:build bench

package million

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/protowire"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/trimtab/controller-manager/internal/kube"
)

// longestDelay is how far a watch may fall behind before the run fails.
const longestDelay = 75 * time.Second

type object interface {
	kube.Object
	kube.Encodable
	metav1.ObjectMetaAccessor
}

// content makes its object anew for each reader, so that a million need not be held.
type content func() object

// opaque is an object that the manager wrote. Only its metadata is decoded.
type opaque struct {
	metav1.ObjectMeta
	rest []byte
}

func (o *opaque) Marshal() ([]byte, error) {
	return append(appendField(nil, 1, encode(&o.ObjectMeta)), o.rest...), nil
}

func encode(message kube.Encodable) []byte {
	encoded, err := message.Marshal()
	if err != nil {
		panic(err) // the API's types encode every value
	}
	return encoded
}

func appendField(message []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(message, number, protowire.BytesType), value)
}

// revision is an object at one version.
type revision struct {
	content content // nil once it is deleted
	version int
}

type record struct {
	key kube.Key
	revision
}

type event struct {
	revision
	kind watch.EventType
	key  kube.Key
	at   time.Time
}

// collection is one resource. It counts its own versions.
type collection struct {
	kube.API
	managedFields []metav1.ManagedFieldsEntry
	// written, if set, is told of each of the manager's writes.
	written func(*opaque)

	mu      sync.Mutex
	version int
	records map[kube.Key]*record
	order   []*record // for paging
	log     []event   // the latest versions, without a gap
	changed chan struct{}
	watched bool
	taken   int           // the version from which a watch last took events
	delay   time.Duration // the longest that an event waited for a watch to take it
}

func newCollection(api kube.API) *collection {
	return &collection{API: api, version: 1_000_000_000, records: map[kube.Key]*record{}}
}

// seed adds an object that was there before the manager.
func (c *collection) seed(key kube.Key, of content) {
	c.version++
	c.recordOf(key).revision = revision{of, c.version}
}

func (c *collection) recordOf(key kube.Key) *record {
	r := c.records[key]
	if r == nil {
		r = &record{key: key}
		c.records[key], c.order = r, append(c.order, r)
	}
	return r
}

// put changes an object, or with nil deletes it.
func (c *collection) put(key kube.Key, next content) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.putLocked(key, next)
}

func (c *collection) putLocked(key kube.Key, next content) revision {
	c.version++
	r := c.recordOf(key)
	e := event{revision: revision{next, c.version}, kind: watch.Modified, key: key, at: time.Now()}
	if r.content == nil {
		e.kind = watch.Added
	} else if next == nil {
		e.kind, e.content = watch.Deleted, r.content
	}
	r.revision, c.log = revision{next, c.version}, append(c.log, e)
	for e.at.Sub(c.log[0].at) > longestDelay {
		c.log = c.log[1:]
	}
	if c.changed != nil {
		close(c.changed)
		c.changed = nil
	}
	return r.revision
}

// since returns the events after a version, and a channel that the next one closes.
func (c *collection) since(version int) (_ []event, more <-chan struct{}, kept bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.watched = true; c.changed == nil {
		c.changed = make(chan struct{})
	}
	first := len(c.log) - (c.version - version)
	if first < 0 {
		return nil, nil, false
	}
	if c.taken = version; first < len(c.log) {
		c.delay = max(c.delay, time.Since(c.log[first].at))
	}
	return slices.Clip(c.log[first:]), c.changed, true
}

func (c *collection) isWatched() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.watched
}

// isCurrent reports whether the watch has been sent all that is not quite new.
func (c *collection) isCurrent() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := len(c.log) - (c.version - c.taken)
	return first == len(c.log) || first >= 0 && time.Since(c.log[first].at) < behind
}

// takeDelay returns the longest delay since it was last called.
func (c *collection) takeDelay() (delay time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delay, c.delay = c.delay, 0
	return delay
}

// selection is the objects that a request is about. An empty part selects all.
type selection kube.Key

func (s selection) has(key kube.Key) bool {
	return (s.Namespace == "" || s.Namespace == key.Namespace) && (s.Name == "" || s.Name == key.Name)
}

// page returns part of a list, and where the next part begins, or zero.
func (c *collection) page(s selection, from, limit int) (items []revision, next, version int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.Name != "" && (s.Namespace != "" || !c.Namespaced) {
		if r := c.records[kube.Key(s)]; r != nil && r.content != nil {
			items = append(items, r.revision)
		}
		return items, 0, c.version
	}
	for i, r := range c.order[from:] {
		if limit > 0 && len(items) == limit {
			return items, from + i, c.version
		}
		if r.content != nil && s.has(r.key) {
			items = append(items, r.revision)
		}
	}
	return items, 0, c.version
}

// encode returns the object as the server would send it.
func (c *collection) encode(r revision, metadataOnly bool) []byte {
	o := r.content()
	o.SetResourceVersion(strconv.Itoa(r.version))
	o.SetManagedFields(c.managedFields)
	if metadataOnly {
		return encode(&opaque{ObjectMeta: *o.GetObjectMeta().(*metav1.ObjectMeta)})
	}
	return encode(o)
}
