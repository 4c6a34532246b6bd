package autoscaler

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// timedCount is a counter with a histogram of the same labels.
type timedCount struct {
	total    *prometheus.CounterVec
	duration *prometheus.HistogramVec
}

func newTimedCount(registerer prometheus.Registerer, total, duration, what string, labels ...string) timedCount {
	f := promauto.With(prometheus.WrapRegistererWithPrefix("horizontal_pod_autoscaler_controller_", registerer))
	labels = append([]string{"action", "error"}, labels...)
	return timedCount{
		total:    f.NewCounterVec(prometheus.CounterOpts{Name: total, Help: "Number of " + what + "."}, labels),
		duration: f.NewHistogramVec(prometheus.HistogramOpts{Name: duration, Help: "Time taken by " + what + ".", Buckets: prometheus.ExponentialBuckets(0.001, 2, 15)}, labels),
	}
}

// The values of the error label.
const (
	noError       = "none"
	specError     = "spec"
	internalError = "internal"
)

func (t timedCount) observe(took time.Duration, from, to int32, errorLabel string, labels ...string) {
	action := "none"
	switch {
	case to > from:
		action = "scale_up"
	case to < from:
		action = "scale_down"
	}
	labels = append([]string{action, errorLabel}, labels...)
	t.total.WithLabelValues(labels...).Inc()
	t.duration.WithLabelValues(labels...).Observe(took.Seconds())
}
