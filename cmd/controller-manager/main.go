// Command controller-manager is Trimtab, a replacement for kube-controller-manager.
package main

import (
	"context"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"k8s.io/klog/v2"

	"github.com/trimtab/controller-manager/cmd/controller-manager/app"
	"github.com/trimtab/controller-manager/internal/inspect/cli"
)

// gcPercent halves Go's usual headroom. The heap is small, so collecting it more often costs little.
const gcPercent = 50

func main() {
	if cli.IsPlugin(os.Args) {
		os.Exit(cli.Exit(cli.Plugin(os.Args).Execute(), os.Stderr))
	}
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(gcPercent)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	err := app.NewControllerManagerCommand().ExecuteContext(ctx)
	klog.Flush()
	os.Exit(cli.Exit(err, os.Stderr))
}
