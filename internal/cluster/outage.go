package cluster

import (
	"context"
	"io"
	"net/http"
	"time"
)

const (
	probePause   = 250 * time.Millisecond
	probeTimeout = 30 * time.Second
)

// awaitServer holds a cache back while the server does not answer, and passes
// it each cause. All share one probe: were each to dial by itself, their TLS
// handshakes could keep a starting server from ever coming up.
func (s *Shared) awaitServer(ctx context.Context, failed func(error)) {
	for !s.transports.answering.Load() && ctx.Err() == nil {
		_, err, _ := s.probes.Do("", func() (any, error) { return nil, s.probe(ctx) })
		if err == nil {
			return
		}
		failed(err)
	}
}

// probe takes any reply for an answer, and pauses if there is none.
func (s *Shared) probe(ctx context.Context) error {
	asking, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(asking, http.MethodGet, s.reader.Get().AbsPath("/version").URL().String(), nil)
	if err != nil {
		return err
	}
	resp, err := s.reader.Client.Do(req)
	if err == nil {
		_, _ = io.Copy(io.Discard, resp.Body) // only so that the connection can be used again
		return resp.Body.Close()
	}
	select {
	case <-s.clock.After(probePause):
	case <-ctx.Done():
	}
	return err
}
