package transport

import (
	"context"
	"errors"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/trimtab/controller-manager/internal/kube"
)

// Watch opens a watch of the kind.
func (c *Connection) Watch(ctx context.Context, k kube.Kind, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch, options.FieldSelector = true, k.Fields
	return c.readerOf(k).Get().AbsPath(k.Path(k.Namespace)).SetHeader("Accept", c.Accept(k, false)).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Watch(ctx)
}

// endBrokenWatches has every break of a watch read as its early end. client-go knows only some of the errors
// that a lost connection gives. It takes the rest for bad data, and then every cache on that connection lists again.
func endBrokenWatches(next http.RoundTripper) RoundTripFunc {
	return func(req *http.Request) (*http.Response, error) {
		resp, err := next.RoundTrip(req)
		if err == nil && resp.StatusCode == http.StatusOK && req.URL.Query().Has("watch") {
			resp.Body = watchBody{resp.Body}
		}
		return resp, err
	}
}

type watchBody struct{ io.ReadCloser }

func (b watchBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}
