// Package proxy sits on loopback between a manager and a real API server, and
// misbehaves on demand: it delays watches, loses replies and refuses requests.
package proxy

import (
	"context"
	"crypto/tls"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	"github.com/trimtab/controller-manager/internal/dev/sandbox"
)

// Request describes a request that reached the proxy.
type Request struct {
	// Verb is as in RBAC: get, list, watch, create, update, patch, delete, deletecollection.
	Verb string
	// Resource is as in RBAC too, such as "pods" or "pods/status". It is empty for other paths.
	Resource        string
	Namespace, Name string
	Path            string
	Query           url.Values
	// MetadataOnly is true if it asks for no more of the objects than that.
	MetadataOnly bool
}

// Match picks requests.
type Match func(Request) bool

// On matches a verb on a resource.
func On(verb, resource string) Match {
	return func(r Request) bool { return r.Verb == verb && r.Resource == resource }
}

// Writes matches whatever would change the resource.
func Writes(resource string) Match {
	return func(r Request) bool {
		return r.Resource == resource && !slices.Contains([]string{"get", "list", "watch"}, r.Verb)
	}
}

// Every matches each nth of the matching requests. It counts, so it serves one rule only.
func Every(n int, match Match) Match {
	var seen int
	return func(r Request) bool {
		if !match(r) {
			return false
		}
		seen++
		return seen%n == 0
	}
}

// Anything matches all requests.
func Anything(Request) bool { return true }

// Proxy is a running proxy.
type Proxy struct {
	// Config reaches the API server through the proxy, as the manager.
	Config *rest.Config

	server  *httptest.Server
	forward *httputil.ReverseProxy

	mu        sync.Mutex
	seen      []Request
	signature string
	rules     []*Rule
	holds     map[string]chan struct{}
	resets    map[string][]context.CancelFunc // of the watches, by resource
}

// Start starts a proxy in front of the control plane.
func Start(plane *sandbox.ControlPlane) (*Proxy, error) {
	target, err := url.Parse(plane.URL)
	if err != nil {
		return nil, err
	}
	transport, err := rest.TransportFor(rest.AnonymousClientConfig(plane.Admin))
	if err != nil {
		return nil, err
	}
	pair, err := plane.CA.Issue("proxy")
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		return nil, err
	}
	quiet := log.New(io.Discard, "", 0)
	p := &Proxy{holds: map[string]chan struct{}{}, resets: map[string][]context.CancelFunc{}, forward: &httputil.ReverseProxy{
		Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport, FlushInterval: -1, ErrorLog: quiet,
	}}
	p.server = httptest.NewUnstartedServer(p)
	p.server.EnableHTTP2, p.server.Config.ErrorLog = true, quiet
	p.server.TLS = &tls.Config{Certificates: []tls.Certificate{certificate}, MinVersion: tls.VersionTLS12}
	p.server.StartTLS()
	p.Config = &rest.Config{Host: p.server.URL, BearerToken: plane.ManagerToken, TLSClientConfig: rest.TLSClientConfig{CAData: plane.CA.Cert}}
	return p, nil
}

// Stop ends the proxy.
func (p *Proxy) Stop() {
	p.Cut()
	p.server.Close()
}

// Cut breaks every open connection, and with that every watch.
func (p *Proxy) Cut() { p.server.CloseClientConnections() }

// Requests returns the matching requests so far, in order of arrival, failed ones too.
func (p *Proxy) Requests(match Match) []Request {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.seen), func(r Request) bool { return !match(r) })
}

// Count returns how many requests have matched.
func (p *Proxy) Count(match Match) int { return len(p.Requests(match)) }

// ResetWatch resets the streams of the resource's watches, and leaves their connections open.
func (p *Proxy) ResetWatch(resource string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, reset := range p.resets[resource] {
		reset()
	}
	delete(p.resets, resource)
}

// HoldWatch keeps back all news on watches of the resource, until release is called.
func (p *Proxy) HoldWatch(resource string) (release func()) {
	hold := make(chan struct{})
	p.mu.Lock()
	defer p.mu.Unlock()
	p.holds[resource] = hold
	return sync.OnceFunc(func() { close(hold) })
}

const signedBy = " via "

// Sign adds the name to the user agent of later requests, which tells managers apart in an audit log.
func (p *Proxy) Sign(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.signature = name
}

// Signed returns the user agent as a proxy of that name passes it on.
func Signed(agent, name string) string { return strings.TrimSuffix(agent+signedBy+name, signedBy) }

// Signer returns the name in a signed user agent, or "".
func Signer(agent string) string {
	_, name, _ := strings.Cut(agent, signedBy)
	return name
}

func (p *Proxy) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	r := describe(req)
	p.mu.Lock()
	req.Header.Set("User-Agent", Signed(req.UserAgent(), p.signature))
	if r.Verb == "watch" {
		ctx, reset := context.WithCancel(req.Context())
		defer reset()
		req, p.resets[r.Resource] = req.WithContext(ctx), append(p.resets[r.Resource], reset)
		w = heldWriter{ResponseWriter: w, proxy: p, resource: r.Resource, gone: ctx.Done()}
	}
	p.mu.Unlock()
	if fault := p.faultFor(r); fault != nil {
		fault(w, req, p.forward)
		return
	}
	p.forward.ServeHTTP(w, req)
}

func describe(req *http.Request) Request {
	factory := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, _ := factory.NewRequestInfo(req) // it fills in what it can
	return Request{
		Verb: info.Verb, Resource: strings.TrimSuffix(info.Resource+"/"+info.Subresource, "/"),
		Namespace: info.Namespace, Name: info.Name, Path: req.URL.Path, Query: req.URL.Query(),
		MetadataOnly: strings.Contains(req.Header.Get("Accept"), "as=PartialObjectMetadata"),
	}
}

type heldWriter struct {
	http.ResponseWriter
	proxy    *Proxy
	resource string
	gone     <-chan struct{}
}

func (w heldWriter) Write(data []byte) (int, error) {
	w.proxy.mu.Lock()
	hold := w.proxy.holds[w.resource]
	w.proxy.mu.Unlock()
	if hold != nil {
		select {
		case <-hold:
		case <-w.gone:
			return 0, io.ErrClosedPipe
		}
	}
	return w.ResponseWriter.Write(data)
}

func (w heldWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
