// Package transport reaches the API server: connections, identities, lists and watches, and their metrics.
package transport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	clienttransport "k8s.io/client-go/transport"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/clock"

	"github.com/trimtab/controller-manager/internal/config/version"
	"github.com/trimtab/controller-manager/internal/kube/gate"
	"github.com/trimtab/controller-manager/internal/kube/renewing"
	"github.com/trimtab/controller-manager/internal/kube/wire"
)

// Options say how the server is reached.
type Options struct {
	Config *rest.Config // the manager's own identity
	// Reload, if set, reads Config again once its credentials stop working.
	Reload  func() (*rest.Config, error)
	Gate    *gate.Gate
	Clock   clock.WithTickerAndDelayedExecution
	Metrics prometheus.Registerer
	// UseServiceAccounts makes each controller write as its own service account.
	UseServiceAccounts bool
	// QPS and Burst limit each controller's requests. Zero QPS is no limit.
	QPS   float32
	Burst int
}

// Identity says who a controller is to the API server.
type Identity struct {
	// Controller is its name in --controllers.
	Controller string
	// Account is upstream's service account for the controller, in kube-system.
	// Empty means the manager's own identity.
	Account string
	// Component is the source that its events name.
	Component string
}

// Connection is the way to the API server that all clients of a process share.
type Connection struct {
	Options
	manager   http.RoundTripper // with the manager's credentials
	anonymous http.RoundTripper // without: a client certificate would beat a controller's token
	unshared  http.RoundTripper // as the manager too, for requests that must have a connection of their own

	sharingReader, wholeReader, keepingReader reader
	// Versions are asked for over our connection, and over a new one.
	ownServer, anyServer *rest.RESTClient
	accounts             corev1client.ServiceAccountInterface
	EventClient          corev1client.EventInterface

	Shrinker wire.Shrinker
	writes   writeMetrics
	Outage   *outage

	rejected, KeepsUnknown, serversDiffer atomic.Bool
}

// Connect prepares the connection. It sends nothing.
func Connect(options Options) (*Connection, error) {
	c := &Connection{Options: options, Shrinker: wire.NewShrinker(), Outage: newOutage(options.Clock), writes: newWriteMetrics(options.Metrics, options.Clock)}
	if err := c.connect(); err != nil {
		return nil, fmt.Errorf("set up the connection to %s: %w", options.Config.Host, err)
	}
	return c, nil
}

type RoundTripFunc func(*http.Request) (*http.Response, error)

func (f RoundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func (c *Connection) connect() error {
	measure := newRequestMetrics(c.Metrics, c.Clock)
	source := renewing.Source{Config: c.Config, Reload: c.Reload}.Adjusted(func(config *rest.Config) *rest.Config {
		config.DisableCompression = true // the server is near, and unpacking a list costs more than decoding it
		return config
	})
	manager, err := source.Transport()
	if err != nil {
		return err
	}
	anonymous, err := source.Adjusted(rest.AnonymousClientConfig).Transport()
	if err != nil {
		return err
	}
	// Without HTTP/2, a request that closes its connection cuts off no other.
	unshared, err := source.Adjusted(func(config *rest.Config) *rest.Config {
		config.NextProtos = []string{"http/1.1"}
		return config
	}).Transport()
	if err != nil {
		return err
	}
	c.anonymous, c.unshared = measure.wrap(anonymous), unshared
	c.manager = measure.wrap(RoundTripFunc(func(req *http.Request) (*http.Response, error) {
		resp, err := manager.RoundTrip(req)
		// A server tells anyone its version long before it can serve.
		if !errors.Is(req.Context().Err(), context.Canceled) && !strings.HasSuffix(req.URL.Path, "/version") {
			c.Outage.note(resp, err)
		}
		if err == nil {
			c.rejected.Store(resp.StatusCode == http.StatusUnauthorized)
		}
		return resp, err
	}))

	ordinary := c.gated(gate.NewLane(), "shared-informers", endBrokenWatches(c.manager))
	c.sharingReader = reader{codecs: wire.Sharing(), typed: wire.Cutting()}
	c.wholeReader = reader{codecs: wire.Unmanaged(), typed: wire.Whole()}
	c.keepingReader = reader{codecs: wire.Keeping(), typed: wire.Keeping()}
	for _, r := range []*reader{&c.sharingReader, &c.wholeReader, &c.keepingReader} {
		if r.RESTClient, err = c.RestClient(ordinary, r.codecs); err != nil {
			return err
		}
	}
	if err := c.connectForVersions(); err != nil {
		return err
	}
	accounts := c.gated(gate.NewLane(), "service-accounts", c.manager)
	core, err := corev1client.NewForConfigAndClient(c.ConfigFor(accounts), accounts)
	if err != nil {
		return err
	}
	c.accounts = core.ServiceAccounts(accountNamespace)
	events := c.gated(gate.NewEventLane(), "events", c.manager)
	if core, err = corev1client.NewForConfigAndClient(c.ConfigFor(events), events); err != nil {
		return err
	}
	c.EventClient = core.Events("")
	return nil
}

func (c *Connection) gated(lane gate.Lane, role string, next http.RoundTripper) *http.Client {
	return &http.Client{Transport: clienttransport.NewUserAgentRoundTripper(version.UserAgent(role), c.Gate.Transport(lane, next))}
}

// ClientFor returns a client that writes under the identity, through the gate, with write slots of its own.
func (c *Connection) ClientFor(identity Identity) *http.Client {
	var client *http.Client
	if c.UseServiceAccounts && identity.Account != "" {
		client = c.gated(gate.NewLane(), identity.Account, c.anonymous)
		client.Transport = &accountTransport{name: identity.Account, accounts: c.accounts, clock: c.Clock, next: client.Transport}
	} else {
		client = c.gated(gate.NewLane(), identity.Component, c.manager)
	}
	client.Transport = c.writes.wrap(identity, client.Transport)
	if c.QPS > 0 {
		limiter, next := flowcontrol.NewTokenBucketRateLimiter(c.QPS, c.Burst), client.Transport
		client.Transport = RoundTripFunc(func(req *http.Request) (*http.Response, error) {
			if limiter.Wait(req.Context()) != nil {
				return nil, gate.ErrClosed // only the term's end cancels a request
			}
			return next.RoundTrip(req)
		})
	}
	return client
}

// ConfigFor returns a config whose every request goes through the client.
func (c *Connection) ConfigFor(client *http.Client) *rest.Config {
	return &rest.Config{
		Host:      c.serverURL(),
		Transport: client.Transport,
		QPS:       -1, // limits sit in the transport
		// Warnings, such as that Endpoints are deprecated, are for those who write the objects.
		WarningHandler: rest.NoWarnings{},
	}
}

// serverURL settles the scheme while the TLS settings that imply it are at hand.
func (c *Connection) serverURL() string {
	if u, _, err := rest.DefaultServerUrlFor(c.Config); err == nil {
		return u.String()
	}
	return c.Config.Host // the first client made from it reports the error
}

func (c *Connection) RestClient(client *http.Client, codecs runtime.NegotiatedSerializer) (*rest.RESTClient, error) {
	config := c.ConfigFor(client)
	config.GroupVersion, config.ContentType, config.NegotiatedSerializer = &v1.SchemeGroupVersion, runtime.ContentTypeJSON, codecs
	return rest.RESTClientForConfigAndClient(config, client)
}

// UngatedConfig reaches the server as the manager, past the gate and its
// queues. It is for the Lease alone, which is what opens the gate.
func (c *Connection) UngatedConfig() *rest.Config {
	return c.ConfigFor(&http.Client{Transport: clienttransport.NewUserAgentRoundTripper(version.UserAgent("leader-election"), c.manager)})
}

// Credentials returns an error while the server rejects the manager's credentials.
func (c *Connection) Credentials() error {
	if c.rejected.Load() {
		return errors.New("the API server rejects the manager's credentials (401); renew the certificate or token in the kubeconfig")
	}
	return nil
}
