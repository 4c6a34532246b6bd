package gce

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/api/compute/v1"

	"github.com/trimtab/controller-manager/pkg/cloudprovider"
)

// attachment returns nil for a disk that the instance lacks.
func (p *provider) attachment(ctx context.Context, a cloudprovider.Attachment) (ref diskRef, m machine, _ *compute.AttachedDisk, err error) {
	if m, err = parseMachine(instancePath, a.Node); err != nil {
		return ref, m, nil, err
	}
	if ref, err = p.locate(ctx, a.Handle); err != nil {
		return ref, m, nil, err
	}
	instance, err := api(p).Instances.Get(m.project, m.zone, m.name).Context(ctx).Do()
	if err != nil {
		return ref, m, nil, err
	}
	for _, attached := range instance.Disks {
		if relative(attached.Source) == ref.handle() {
			return ref, m, attached, nil
		}
	}
	return ref, m, nil, nil
}

// AttachDisk publishes nothing: the node plugin finds the device by its name.
func (p *provider) AttachDisk(ctx context.Context, a cloudprovider.Attachment) (map[string]string, error) {
	ref, m, attached, err := p.attachment(ctx, a)
	want := &compute.AttachedDisk{Source: ref.handle(), DeviceName: ref.name, Mode: "READ_WRITE", Type: "PERSISTENT"}
	if ref.regional {
		want.DeviceName += "_regional"
	}
	if a.ReadOnly {
		want.Mode = "READ_ONLY"
	}
	switch {
	case err != nil:
		return nil, err
	case attached == nil:
		return nil, p.finish(ctx)(api(p).Instances.AttachDisk(m.project, m.zone, m.name, want).Context(ctx).Do())
	case attached.DeviceName != want.DeviceName || attached.Mode != want.Mode:
		return nil, fmt.Errorf("it is attached there already, but %s as device %s; detach it", attached.Mode, attached.DeviceName)
	default:
		return nil, nil
	}
}

func (p *provider) DetachDisk(ctx context.Context, a cloudprovider.Attachment) error {
	switch _, m, attached, err := p.attachment(ctx, a); {
	case errors.Is(err, cloudprovider.ErrNotFound):
		return nil
	case err != nil, attached == nil:
		return unlessAbsent(err)
	default:
		return unlessAbsent(p.finish(ctx)(api(p).Instances.DetachDisk(m.project, m.zone, m.name, attached.DeviceName).Context(ctx).Do()))
	}
}
