package flexvolume

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/trimtab/controller-manager/pkg/volume"
)

type plugin struct {
	dir     string
	timeout time.Duration

	mu      sync.Mutex
	drivers map[string]*driver
}

func (p *plugin) Probe(ctx context.Context) {
	logger := klog.FromContext(ctx)
	entries, err := os.ReadDir(p.dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		logger.Error(err, "Cannot read --flex-volume-plugin-dir")
	}
	var loading sync.WaitGroup
	defer loading.Wait()
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || entry.Type().IsRegular() {
			continue
		}
		loading.Go(func() {
			if _, err := p.load(ctx, strings.ReplaceAll(entry.Name(), "~", "/")); err != nil && ctx.Err() == nil {
				logger.Error(err, "Cannot load a FlexVolume driver")
			}
		})
	}
}

// load returns the driver as it is on disk now, initialized.
func (p *plugin) load(ctx context.Context, name string) (*driver, error) {
	d, err := p.find(ctx, name)
	if err != nil {
		return nil, err
	}
	return d, d.initialize(ctx)
}

func (p *plugin) find(ctx context.Context, name string) (*driver, error) {
	// Anyone who can make a pod chooses the name, so it must not lead out of the directory.
	parts := strings.Split(name, "/")
	if slices.ContainsFunc(parts, func(part string) bool { return part == "" || part[0] == '.' || strings.ContainsAny(part, `~\`) }) {
		return nil, fmt.Errorf("%q is no FlexVolume driver's name; write vendor/driver", name)
	}
	path := filepath.Join(p.dir, strings.Join(parts, "~"), parts[len(parts)-1])
	file, err := os.Stat(path)

	p.mu.Lock()
	defer p.mu.Unlock()
	known := p.drivers[name]
	switch {
	case errors.Is(err, fs.ErrNotExist):
		if known != nil {
			delete(p.drivers, name)
			klog.FromContext(ctx).Info("Dropped a FlexVolume driver", "driver", name)
		}
		return nil, fmt.Errorf("FlexVolume driver %s is %w; if it attaches or expands volumes, put it at %s on the manager's host", name, volume.ErrNotInstalled, path)
	case err != nil:
		return nil, fmt.Errorf("FlexVolume driver %s: %w", name, err)
	case known == nil || !os.SameFile(known.file, file) || !known.file.ModTime().Equal(file.ModTime()) || known.file.Size() != file.Size():
		p.drivers[name] = &driver{name: name, path: path, file: file, timeout: p.timeout}
	}
	return p.drivers[name], nil
}
