package proxy

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Always, as a count, applies a fault until its rule is lifted.
const Always = -1

// Fault answers a request in place of the server, which it may call.
type Fault func(w http.ResponseWriter, req *http.Request, server http.Handler)

// Rule applies a fault to some requests.
type Rule struct {
	proxy      *Proxy
	match      Match
	fault      Fault
	left, hits int
}

// Inject applies the fault to the next count requests that match. Earlier rules go first.
func (p *Proxy) Inject(match Match, count int, fault Fault) *Rule {
	rule := &Rule{proxy: p, match: match, fault: fault, left: count}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.rules = append(p.rules, rule)
	return rule
}

// Lift ends the rule.
func (r *Rule) Lift() {
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	r.left = 0
}

// Hits returns how many requests the rule has been applied to.
func (r *Rule) Hits() int {
	r.proxy.mu.Lock()
	defer r.proxy.mu.Unlock()
	return r.hits
}

func (p *Proxy) faultFor(r Request) Fault {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seen = append(p.seen, r)
	for _, rule := range p.rules {
		if rule.left != 0 && rule.match(r) {
			rule.left--
			rule.hits++
			return rule.fault
		}
	}
	return nil
}

// LoseReply lets the request take effect, then resets its stream.
func LoseReply(_ http.ResponseWriter, req *http.Request, server http.Handler) {
	server.ServeHTTP(httptest.NewRecorder(), req)
	panic(http.ErrAbortHandler)
}

// Drop resets the request's stream without passing it on.
func Drop(http.ResponseWriter, *http.Request, http.Handler) { panic(http.ErrAbortHandler) }

// Hang answers nothing until the client gives up.
func Hang(_ http.ResponseWriter, req *http.Request, _ http.Handler) {
	<-req.Context().Done()
	panic(http.ErrAbortHandler)
}

// Refuse answers with the status code, as the API server would.
func Refuse(code int) Fault {
	return func(w http.ResponseWriter, req *http.Request, _ http.Handler) {
		status := apierrors.NewGenericServerResponse(code, req.Method, schema.GroupResource{}, "", "refused by the test proxy", 0, false).Status()
		status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
		w.Header().Set("Content-Type", "application/json")
		if code == http.StatusTooManyRequests {
			w.Header().Set("Retry-After", "1")
		}
		w.WriteHeader(code)
		_ = json.NewEncoder(w).Encode(status) // the client may have gone
	}
}

// Stall keeps requests waiting until resume is called, then passes them on.
func Stall() (_ Fault, resume func()) {
	resumed := make(chan struct{})
	return func(w http.ResponseWriter, req *http.Request, server http.Handler) {
		select {
		case <-resumed:
			server.ServeHTTP(w, req)
		case <-req.Context().Done():
		}
	}, sync.OnceFunc(func() { close(resumed) })
}

// Straggle resets each request's stream but keeps the request. Land then sends
// them all to the server, long after their sender gave up.
func Straggle() (_ Fault, land func()) {
	var mu sync.Mutex
	var kept []func()
	fault := func(_ http.ResponseWriter, req *http.Request, server http.Handler) {
		body, _ := io.ReadAll(req.Body) // a cut body makes a request that the server refuses
		late := req.Clone(context.Background())
		late.Body = io.NopCloser(bytes.NewReader(body))
		mu.Lock()
		defer mu.Unlock()
		kept = append(kept, func() { server.ServeHTTP(httptest.NewRecorder(), late) })
		panic(http.ErrAbortHandler)
	}
	return fault, func() {
		mu.Lock()
		defer mu.Unlock()
		for _, send := range kept {
			send()
		}
		kept = nil
	}
}
