package options

import (
	"fmt"
	"strings"
	"testing"
)

func TestEtcdFlags(t *testing.T) {
	for _, test := range []struct {
		args         []string
		servers, err string
	}{
		{args: []string{"--etcd-servers= http://a:1 , ,http://b:2/,", "--etcd_servers=http://[::1]:3", "--etcd-servers="}, servers: "http://a:1,http://b:2/,http://[::1]:3"},
		{args: []string{"--etcd-servers=http://a:1,b:2379"}, err: `"b:2379" is no server's URL`},
		{args: []string{"--etcd-servers=https://a"}, err: `"https://a" is no`},
		{args: []string{"--etcd-servers=https://a:70000"}, err: "is no"},
		{args: []string{"--etcd-servers=https://a:1/v3"}, err: "is no"},
		{args: []string{"--etcd-servers=https://a:1,http://b:1"}, err: `"http://b:1" is not https`},
		{args: []string{"--etcd-servers=https://root:hunter2@a:1"}, err: `"a:1" holds a user`},
		{args: []string{"--etcd-servers=http://a:1", "--etcd-cafile=ca"}, err: "protect nothing"},
		{args: []string{"--etcd-certfile=crt"}, err: "give both"},
		{args: []string{"--etcd-prefix=/x/../registry/trimtab"}, err: "outside the API server's /registry"},
		{args: []string{"--etcd-prefix=trimtab"}, err: "such as /trimtab"},
	} {
		s := NewCMServer()
		if err := s.Flags().FlagSets["etcd"].Parse(test.args); err != nil {
			t.Fatal(err)
		}
		err := s.Validate()
		if text := fmt.Sprint(err); (err == nil) != (test.err == "") || !strings.Contains(text, test.err) || strings.Contains(text, "hunter2") {
			t.Errorf("%q: got error %v, want %q", test.args, err, test.err)
		}
		if got := s.Etcd.Servers.String(); err == nil && got != test.servers {
			t.Errorf("%q: got %s, want %s", test.args, got, test.servers)
		}
	}
}
