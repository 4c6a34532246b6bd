package cluster

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"
	"k8s.io/utils/clock"

	"github.com/trimtab/controller-manager/internal/cluster/gate"
)

func TestCachesShareOneProbeWhileTheServerHangsUp(t *testing.T) {
	const hangUps = 3
	var requests atomic.Int32
	listed := make(chan struct{})
	once := sync.OnceFunc(func() { close(listed) })
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		switch down := requests.Add(1) <= hangUps; {
		case down && req.URL.Path != "/version":
			t.Errorf("%s was asked for while the server was down", req.URL.Path)
		case down:
			panic(http.ErrAbortHandler)
		case req.URL.Path != "/version":
			once()
		}
		w.WriteHeader(http.StatusForbidden)
	}))
	defer server.Close()
	s, err := NewShared(Options{Config: &rest.Config{Host: server.URL}, Gate: gate.New(clock.RealClock{}), Clock: clock.RealClock{}, Metrics: prometheus.NewRegistry()})
	if err != nil {
		t.Fatal(err)
	}
	for _, k := range typedKinds {
		s.acquire(k)
	}
	ctx, stop := context.WithCancel(klog.NewContext(t.Context(), klog.Logger{}))
	go func() {
		<-listed
		stop()
	}()
	s.Run(ctx)
}
