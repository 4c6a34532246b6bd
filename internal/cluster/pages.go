package cluster

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/protobuf/encoding/protowire"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	// The first page shows how large the objects are. Later ones aim at pageBytes,
	// since for each the server walks all that is left of the list.
	shortestPage = 250
	pageBytes    = 4 << 20
	pageTimeout  = time.Minute
)

// page is a part of a list.
type page struct {
	metav1.ListMeta
	length int
	// each passes on the items. None pins another in memory.
	each func(take func(runtime.Object) error) error
}

// eachItem passes take a list's items, and returns its version. The server makes the next page meanwhile.
func (s *Shared) eachItem(ctx context.Context, k kind, namespace string, options metav1.ListOptions, take func(runtime.Object) error) (version string, _ error) {
	// These are not from the pool, which would keep them at their full size.
	current, next := &bytes.Buffer{}, &bytes.Buffer{}
	options.Limit = shortestPage
	if err := s.readPage(ctx, k, namespace, options, current); err != nil {
		return "", err
	}
	for ; ; current, next = next, current {
		p, err := k.decoder().openPage(current.Bytes())
		if err != nil {
			return "", err
		}
		var ahead errgroup.Group
		if p.Continue != "" {
			options.Continue, options.Limit = p.Continue, max(shortestPage, int64(p.length)*pageBytes/int64(current.Len()))
			next.Reset()
			next.Grow(pageBytes + pageBytes/8) // or it would double its way there
			ahead.Go(func() error { return s.readPage(ctx, k, namespace, options, next) })
		}
		err = p.each(take)
		if err = cmp.Or(err, ahead.Wait()); err != nil || p.Continue == "" {
			return p.ResourceVersion, err
		}
	}
}

func (s *Shared) readPage(ctx context.Context, k kind, namespace string, options metav1.ListOptions, into *bytes.Buffer) error {
	ctx, cancel := context.WithTimeout(ctx, pageTimeout)
	defer cancel()
	return read(ctx, s.reader.Get().AbsPath(k.path(namespace)).SetHeader("Accept", k.accept(true)).Timeout(pageTimeout).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion), into)
}

// openPage leaves the items of a protobuf list in data until they are asked for, so that only one is at full size at a time.
func (c wireCodecs) openPage(data []byte) (p page, _ error) {
	gvk, raw := unwrap(data)
	var isList bool
	if gvk.Kind, isList = strings.CutSuffix(gvk.Kind, "List"); !isList || !codecScheme().Recognizes(gvk) {
		return c.decodePage(data)
	}
	var items [][]byte
	for len(raw) > 0 {
		number, wireType, size := protowire.ConsumeField(raw)
		if size < 0 {
			return page{}, errMalformed
		}
		switch value, _ := protowire.ConsumeBytes(raw[1:size]); {
		case wireType != protowire.BytesType:
		case number == 1:
			if err := p.Unmarshal(value); err != nil {
				return page{}, err
			}
		case number == 2:
			items = append(items, value)
		}
		raw = raw[size:]
	}
	p.length, p.each = len(items), func(take func(runtime.Object) error) error {
		for _, item := range items {
			object, err := c.cuts.unmarshal(gvk, item)
			if err == nil {
				err = take(object)
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return p, nil
}

func (c wireCodecs) decodePage(data []byte) (page, error) {
	object, err := runtime.Decode(c, data)
	if err != nil {
		return page{}, err
	}
	list, ok := object.(metav1.ListInterface)
	if !ok {
		return page{}, fmt.Errorf("the reply is a %T, not a list", object)
	}
	return page{
		ListMeta: metav1.ListMeta{ResourceVersion: list.GetResourceVersion(), Continue: list.GetContinue()}, length: meta.LenList(object),
		each: func(take func(runtime.Object) error) error { return meta.EachListItemWithAlloc(object, take) },
	}, nil
}
