package cloudsim

import (
	"bytes"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/trimtab/controller-manager/test/proxy"
)

// AnyCall matches every call.
const AnyCall = ""

// Door stands before a cloud's server. It counts calls, throttles some, and injects faults.
type Door struct {
	URL string

	mu                        sync.Mutex
	calls                     map[string]int
	faults                    map[string]proxy.Fault
	every, throttled, perPage int
	lastExpired               int64
}

// doorSpec says how one cloud names and throttles calls.
type doorSpec struct {
	name     func(req *http.Request, body []byte) string
	throttle http.HandlerFunc
	every    int
	server   http.Handler
}

func openDoor(t testing.TB, spec doorSpec) *Door {
	d := &Door{calls: map[string]int{}, faults: map[string]proxy.Fault{}, every: spec.every, perPage: 2}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, err := io.ReadAll(req.Body)
		if err != nil {
			return // its sender was killed
		}
		req.Body = io.NopCloser(bytes.NewReader(body))
		switch fault, throttled := d.admit(spec.name(req, body)); {
		case throttled:
			spec.throttle(w, req)
		case fault != nil:
			fault(w, req, spec.server)
		default:
			spec.server.ServeHTTP(w, req)
		}
	}))
	t.Cleanup(func() {
		server.CloseClientConnections()
		server.Close()
	})
	d.URL = server.URL
	return d
}

func (d *Door) lock() (unlock func()) {
	d.mu.Lock()
	return d.mu.Unlock
}

func (d *Door) admit(call string) (_ proxy.Fault, throttled bool) {
	defer d.lock()()
	if (d.calls[AnyCall]+d.throttled+1)%d.every == 0 {
		d.throttled++
		return nil, true
	}
	d.calls[AnyCall]++
	d.calls[call]++
	if fault := d.faults[call]; fault != nil {
		return fault, false
	}
	return d.faults[AnyCall], false
}

// Inject applies the fault to the calls of that name until lift is called.
func (d *Door) Inject(call string, fault proxy.Fault) (lift func()) {
	defer d.lock()()
	d.faults[call] = fault
	return func() {
		defer d.lock()()
		delete(d.faults, call)
	}
}

// Calls returns how many calls of that name were not throttled.
func (d *Door) Calls(call string) int {
	defer d.lock()()
	return d.calls[call]
}

// Throttled returns how many were.
func (d *Door) Throttled() int {
	defer d.lock()()
	return d.throttled
}

// ThrottleEvery has each nth request throttled.
func (d *Door) ThrottleEvery(n int) {
	defer d.lock()()
	d.every = n
}

// SetPageSize replaces the size of two, with which nearly every list has several pages.
func (d *Door) SetPageSize(n int) {
	defer d.lock()()
	d.perPage = n
}

func (d *Door) pageSize() int {
	defer d.lock()()
	return d.perPage
}

// tokens counts those of all clouds, since one server issues Google's.
var tokens atomic.Int64

func newToken() string { return "token-" + strconv.FormatInt(tokens.Add(1), 10) }

// ExpireTokens ends all tokens that were issued so far. AWS has none.
func (d *Door) ExpireTokens() {
	defer d.lock()()
	d.lastExpired = tokens.Load()
}

func (d *Door) accepts(token string) bool {
	defer d.lock()()
	serial, _ := strconv.ParseInt(strings.TrimPrefix(strings.TrimPrefix(token, "Bearer "), "token-"), 10, 64) // anything else is zero
	return serial > d.lastExpired
}
