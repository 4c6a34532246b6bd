package cloudprovider

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type echo struct{ config string }

func (echo) ProviderName() string { return "echo" }

func init() {
	RegisterCloudProvider("echo", func(config io.Reader) (Interface, error) {
		if config == nil {
			return echo{config: "none"}, nil
		}
		text, err := io.ReadAll(config)
		return echo{config: string(text)}, err
	})
}

func TestInitCloudProvider(t *testing.T) {
	file := func(content string) string {
		path := filepath.Join(t.TempDir(), "cloud.conf")
		if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		return path
	}
	for _, test := range []struct {
		name, file string
		want       Interface
		err        string
	}{
		{name: ""},
		{name: External, file: "/is/not/read"},
		{name: "echo", want: echo{"none"}},
		{name: "echo", file: file("\ufeff[Global]\r\n"), want: echo{"[Global]\n"}},
		{name: "echo", file: file("\xff\xfea\x00"), want: echo{"a"}},
		{name: "echo", file: file(strings.Repeat("x", 1<<20+1)), err: "over the limit of 1 MiB"},
		{name: "echo", file: "/no/such/file", err: "--cloud-config: open /no/such/file"},
		{name: "eco", err: "the known ones are echo, external"},
	} {
		got, err := InitCloudProvider(test.name, test.file)
		if got != test.want || (err != nil) != (test.err != "") || err != nil && !strings.Contains(err.Error(), test.err) {
			t.Errorf("%q with %q: got %v, %v; want %v, %q", test.name, test.file, got, err, test.want, test.err)
		}
		if _, has := As[Routes](got); has {
			t.Errorf("%q offers a capability that it lacks", test.name)
		}
	}
}
