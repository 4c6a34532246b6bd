// Package flagnote records on a flag what it depends on, so that the command
// can say which of the given flags have no effect.
package flagnote

import (
	"fmt"

	"github.com/spf13/pflag"

	"github.com/trimtab/controller-manager/internal/catalog"
)

const (
	controllerKey = "trimtab.io/controller"
	ignoredKey    = "trimtab.io/ignored"
)

// SetController notes that only this controller reads the flag.
func SetController(flag *pflag.Flag, name catalog.Name) { annotate(flag, controllerKey, string(name)) }

// SetIgnored notes that nothing reads the flag, and why.
func SetIgnored(flag *pflag.Flag, why string) { annotate(flag, ignoredKey, why) }

// NoEffect says why the flag has no effect in this release, or returns "".
func NoEffect(flag *pflag.Flag, built func(catalog.Name) bool) string {
	if why := flag.Annotations[ignoredKey]; len(why) > 0 {
		return why[0]
	}
	if name := flag.Annotations[controllerKey]; len(name) > 0 && !built(catalog.Name(name[0])) {
		return fmt.Sprintf("this release has no %s", name[0])
	}
	return ""
}

func annotate(flag *pflag.Flag, key, value string) {
	if flag.Annotations == nil {
		flag.Annotations = map[string][]string{}
	}
	flag.Annotations[key] = []string{value}
}
