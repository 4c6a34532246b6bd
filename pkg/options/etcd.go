package options

import (
	"errors"
	"fmt"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// EtcdOptions are the --etcd-* flags. With them a crashed leader is replaced sooner.
type EtcdOptions struct {
	Servers                   EtcdServers
	CAFile, CertFile, KeyFile string
	Prefix                    string
}

// EtcdServers is a list of URLs. As a flag's value it takes commas or repeats,
// and passes over spaces and empty items.
type EtcdServers []string

// Set adds the URLs in text. It leaves naming a bad one to Validate, since the
// flag library would quote all of text, passwords too.
func (s *EtcdServers) Set(text string) error {
	*s = append(*s, strings.Fields(strings.ReplaceAll(text, ",", " "))...)
	return nil
}

func (s *EtcdServers) String() string { return strings.Join(*s, ",") }

// Type names the value in --help.
func (*EtcdServers) Type() string { return "urls" }

// Secure reports whether the servers are reached through TLS.
func (s EtcdServers) Secure() bool { return slices.ContainsFunc(s, isHTTPS) }

func isHTTPS(server string) bool { return strings.HasPrefix(server, "https://") }

// Validate returns all that is wrong with the URLs, joined, or nil.
func (s EtcdServers) Validate() error {
	var errs []error
	for _, server := range s {
		u, err := url.Parse(server)
		switch {
		case strings.Contains(server, "@"):
			errs = append(errs, fmt.Errorf("--etcd-servers: the URL of %q holds a user; authenticate with --etcd-certfile", server[strings.LastIndex(server, "@")+1:]))
		case err != nil || u.Hostname() == "" || !validPort(u.Port()) ||
			!slices.Contains([]string{"http://" + u.Host, "https://" + u.Host}, strings.TrimSuffix(server, "/")):
			errs = append(errs, fmt.Errorf("--etcd-servers: %q is no server's URL; write one such as https://10.0.0.1:2379", server))
		case isHTTPS(server) != s.Secure():
			errs = append(errs, fmt.Errorf("--etcd-servers: %q is not https, and others are; use one scheme for all", server))
		}
	}
	return errors.Join(errs...)
}

func validPort(text string) bool {
	port, err := strconv.ParseUint(text, 10, 16)
	return err == nil && port > 0
}

func (s *CMServer) etcdFlags(t *flagTable) {
	g, e := t.group("etcd"), &s.Etcd
	g.Var(&e.Servers, "etcd-servers", "URLs of etcd, with commas between or in repeats of the flag. "+
		"With a session there, a crashed leader is replaced before its Lease runs out. Not in upstream.")
	define(g, &e.CAFile, "etcd-cafile", "", "PEM file of the CAs that verify etcd. Empty means the system's. Not in upstream.")
	define(g, &e.CertFile, "etcd-certfile", "", "PEM file of the certificate that is shown to etcd. Not in upstream.")
	define(g, &e.KeyFile, "etcd-keyfile", "", "PEM file of that certificate's key. Not in upstream.")
	define(g, &e.Prefix, "etcd-prefix", "/trimtab", "Where in etcd the sessions are kept. Not in upstream.", func(prefix string) string {
		return wantUnless(path.IsAbs(prefix) && !strings.HasPrefix(path.Clean(prefix), "/registry"),
			"a path such as /trimtab, outside the API server's /registry")
	})
	t.checks = append(t.checks, func() error { return e.Servers.Validate() }, func() error {
		switch {
		case (e.CertFile == "") != (e.KeyFile == ""):
			return errors.New("--etcd-certfile and --etcd-keyfile go together; give both")
		case len(e.Servers) > 0 && !e.Servers.Secure() && e.CAFile+e.CertFile != "":
			return errors.New("--etcd-servers are not https, so the --etcd-*file flags would protect nothing; use https, or drop them")
		default:
			return nil
		}
	})
}
