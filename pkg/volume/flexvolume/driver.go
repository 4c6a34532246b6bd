package flexvolume

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os/exec"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"
)

const (
	success      = "Success"
	notSupported = "Not supported"

	longestReply = 1 << 20
	// pipeGrace is how long a child that the driver left behind may hold its output open.
	pipeGrace = time.Second
)

type reply struct {
	Status       string `json:"status"`
	Message      string `json:"message"`
	Device       string `json:"device"`
	Attached     bool   `json:"attached"`
	Capabilities struct {
		Attach           *bool `json:"attach"`
		RequiresFSResize *bool `json:"requiresFSResize"`
	} `json:"capabilities"`
}

// driver is one version of an executable.
type driver struct {
	name, path string
	file       fs.FileInfo
	timeout    time.Duration

	// initializing lets all volumes share one init, and so one timeout.
	initializing singleflight.Group
	// These are set once, within initializing.
	ready, attaches, resizesOnNode bool

	unsupported sync.Map // of verbs
}

func (d *driver) initialize(ctx context.Context) error {
	_, err, _ := d.initializing.Do("", func() (any, error) {
		if d.ready {
			return nil, nil
		}
		answer, err := d.call(ctx, "init")
		if err != nil {
			return nil, err
		}
		d.ready, d.attaches, d.resizesOnNode = true, ptr.Deref(answer.Capabilities.Attach, true), ptr.Deref(answer.Capabilities.RequiresFSResize, true)
		klog.FromContext(ctx).Info("Found a FlexVolume driver", "driver", d.name, "attach", d.attaches, "requiresFSResize", d.resizesOnNode)
		return nil, nil
	})
	return err
}

// call runs the driver. "Not supported" is no error, and is not asked again.
func (d *driver) call(ctx context.Context, verb string, args ...string) (reply, error) {
	if _, known := d.unsupported.Load(verb); known {
		return reply{Status: notSupported}, nil
	}
	answer, err := d.run(ctx, append([]string{verb}, args...))
	if err != nil {
		return reply{}, fmt.Errorf("FlexVolume driver %s, %s: %w", d.name, verb, err)
	}
	if answer.Status == notSupported {
		d.unsupported.Store(verb, true)
	}
	return answer, nil
}

func (d *driver) run(ctx context.Context, args []string) (answer reply, _ error) {
	limited, cancel := context.WithTimeout(ctx, d.timeout)
	defer cancel()
	var output cappedBuffer
	cmd := exec.CommandContext(limited, d.path, args...)
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &output, &output, pipeGrace
	killWithChildren(cmd)
	err := cmd.Run()
	if errors.Is(err, exec.ErrWaitDelay) {
		err = nil
	}
	// Output that is no reply is not quoted: it may echo options, which can hold credentials.
	switch readable := json.Unmarshal(output.data, &answer) == nil && answer.Status != ""; {
	case err != nil && ctx.Err() != nil:
		return answer, ctx.Err()
	case err != nil && limited.Err() != nil:
		return answer, fmt.Errorf("killed after %v without an answer; see --flex-volume-call-timeout", d.timeout)
	case !readable && err != nil:
		return answer, fmt.Errorf("no reply: %w", err)
	case !readable:
		return answer, errors.New(`its output is not one JSON object with a "status"; it must print nothing else, on stderr either`)
	case answer.Status == notSupported:
		return answer, nil
	case answer.Status != success:
		return answer, fmt.Errorf("status %.40q: %.500s", answer.Status, strings.TrimSpace(answer.Message))
	case err != nil:
		return answer, fmt.Errorf("it reported success, but ended with %w", err)
	default:
		return answer, nil
	}
}

// cappedBuffer drops what does not fit, so that a chatty driver cannot exhaust memory.
type cappedBuffer struct{ data []byte }

func (b *cappedBuffer) Write(p []byte) (int, error) {
	b.data = append(b.data, p[:min(len(p), longestReply-len(b.data))]...)
	return len(p), nil
}
