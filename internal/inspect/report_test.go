package inspect

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestPrintableLeavesATerminalNothingToActOn(t *testing.T) {
	for text, want := range map[string]string{
		"plain 'é' \\ 日本":         "plain 'é' \\ 日本",
		"a\x1b[2Jb\r\nc":          `a\x1b[2Jb\r\nc`,
		"\u009b1m \u202egnp \xff": `\u009b1m \u202egnp \ufffd`,
		strings.Repeat("x", 5000): strings.Repeat("x", longestText) + "…",
	} {
		if got := Printable(text); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestNameInACommandStaysText(t *testing.T) {
	for name, want := range map[string]string{
		"system:web-1": "kubectl -n shop get roles/system:web-1",
		"a;$(rm x)'b":  `kubectl -n shop get 'roles/a;$(rm x)'\''b'`,
	} {
		if got := kubectl("get", "roles", &metav1.ObjectMeta{Namespace: "shop", Name: name}); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
