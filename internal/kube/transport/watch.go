package transport

import (
	"context"
	"errors"
	"io"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/trimtab/controller-manager/internal/kube"
)

// Watch opens a watch of the kind.
func (c *Connection) Watch(ctx context.Context, k kube.Kind, options metav1.ListOptions) (watch.Interface, error) {
	options.Watch, options.FieldSelector = true, k.Fields
	return c.readerOf(k).Get().AbsPath(k.Path(k.Namespace)).SetHeader("Accept", c.Accept(k, false)).
		SpecificallyVersionedParams(&options, metav1.ParameterCodec, metav1.SchemeGroupVersion).Watch(ctx)
}

// errHung has the cache list again. Were it to resume, the time in which it heard nothing would count as the nodes' silence.
var errHung = errors.New("the connection hung")

// endBrokenWatches has a break of a watch read as its early end. client-go knows only some of the errors that
// a cut connection gives. It takes the rest for bad data, and then every cache on that connection lists again.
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
	switch n, err := b.ReadCloser.Read(p); {
	case err == nil, errors.Is(err, io.EOF):
		return n, err
	case utilnet.IsHTTP2ConnectionLost(err), utilnet.IsTimeout(err):
		return n, errHung
	default:
		return n, io.ErrUnexpectedEOF
	}
}
