package sandbox

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The installers here are scripts: this tests our order and our messages, not their downloads.
func TestFindBinaries(t *testing.T) {
	const installs = `for arg; do [ "$last" = --prefix ] && /bin/mkdir -p "$arg/bin" && /bin/cp "$0" "$arg/bin/kube-apiserver"; last=$arg; done; true`
	for name, test := range map[string]struct {
		assets   string
		programs map[string]string
		want     string
	}{
		"the variable wins":    {"bin", map[string]string{"kube-apiserver": "echo Kubernetes v1.31.0"}, "/bin <nil>"},
		"a wrong variable":     {"empty", map[string]string{"micromamba": installs}, "holds no kube-apiserver; correct or unset it"},
		"PATH":                 {"", map[string]string{"kube-apiserver": "echo Kubernetes v1.34.1", "conda": installs}, "/bin <nil>"},
		"PATH has another one": {"", map[string]string{"kube-apiserver": "echo Kubernetes v1.31.0", "conda": installs}, "kubernetes-1.34/bin <nil>"},
		"conda fails":          {"", map[string]string{"micromamba": "exit 1", "setup-envtest": `echo "/assets/$2"`}, "/assets/1.34.x <nil>"},
		"only Go":              {"", map[string]string{"go": `echo "/assets/$1"`}, "/assets/run <nil>"},
		"nothing can be had":   {"", map[string]string{"go": "echo offline >&2; exit 1"}, "Set KUBEBUILDER_ASSETS"},
	} {
		t.Run(name, func(t *testing.T) {
			home := t.TempDir()
			bin := filepath.Join(home, "bin")
			if err := os.Mkdir(bin, 0o700); err != nil {
				t.Fatal(err)
			}
			for program, script := range test.programs {
				if err := os.WriteFile(filepath.Join(bin, program), []byte("#!/bin/sh\n"+script+"\n"), 0o700); err != nil {
					t.Fatal(err)
				}
			}
			t.Setenv("PATH", bin)
			t.Setenv("HOME", home)
			t.Setenv("XDG_CACHE_HOME", "")
			t.Setenv(assetsVariable, "")
			if test.assets != "" {
				t.Setenv(assetsVariable, filepath.Join(home, test.assets))
			}
			if got := fmt.Sprintln(FindBinaries(t.Context(), io.Discard)); !strings.Contains(got, test.want) {
				t.Fatalf("got %s; want %s", got, test.want)
			}
		})
	}
}
