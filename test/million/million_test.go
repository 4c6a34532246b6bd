//go:build bench

// Package million measures the real manager on a cluster that is too large for a real server.
// The objects come from formulas, and writes are answered in memory.
package million

import (
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"
)

var (
	sizes        = flag.String("pods", "100000,1000000", "the sizes to run, in pods; there is a node for every ten")
	rates        = flag.String("rates", "250,500,1000,2000", "pod changes a second, for each million pods; they rise until the manager falls behind")
	restLength   = flag.Duration("rest", 20*time.Second, "how long there are only heartbeats")
	churnLength  = flag.Duration("churn", 40*time.Second, "how long pods change at each rate")
	withDaemons  = flag.Bool("daemonset", false, "add a DaemonSet with a pod on every node")
	managerFlags = flag.String("flags", moreWorkers, "further flags for the manager")
	profiles     = flag.String("profiles", "", "a directory for the manager's profiles")
)

const (
	patience = 10 * time.Minute
	// behind is the lag at which the manager does not keep up.
	behind = time.Second
	// A worker waits for its write, so the default of five could make 800 a second only if each took 6 ms.
	moreWorkers = "--concurrent-deployment-syncs=32 --concurrent-replicaset-syncs=32 --concurrent-endpoint-syncs=32 --concurrent-service-endpoint-syncs=32"
)

type figure struct {
	name  string
	value float64
}

func TestAMillionPods(t *testing.T) {
	program := build(t)
	var columns [][]figure
	for size := range strings.SplitSeq(*sizes, ",") {
		pods, err := strconv.Atoi(size)
		must(t, err)
		t.Run(size, func(t *testing.T) {
			r := &run{t: t}
			defer func() { columns = append(columns, r.figures) }() // a run that fails still shows how far it came
			r.measure(program, pods)
		})
	}
	printTable(columns)
}

// printTable has the rows of the first column, which is the one that comes furthest.
func printTable(columns [][]figure) {
	for _, f := range columns[0] {
		fmt.Printf("| %-60s |", f.name)
		var values []float64
		for _, column := range columns {
			if at := slices.IndexFunc(column, func(other figure) bool { return other.name == f.name }); at >= 0 {
				values = append(values, column[at].value)
				fmt.Printf(" %10.2f |", column[at].value)
			}
		}
		if len(values) > 1 && f.value > 0 {
			fmt.Printf(" ×%5.1f |", values[len(values)-1]/f.value)
		}
		fmt.Println()
	}
}

// run is one manager on one cluster.
type run struct {
	t       *testing.T
	ctx     context.Context // ends with the first fault
	cluster *cluster
	manager manager
	figures []figure
}

func (r *run) note(name string, value float64) { r.figures = append(r.figures, figure{name, value}) }

// await polls, and ends the run on a fault.
func (r *run) await(what string, period time.Duration, done func() bool) {
	r.t.Helper()
	for deadline := time.After(patience); r.ctx.Err() != nil || !done(); {
		select {
		case <-r.ctx.Done():
			r.t.Fatal(context.Cause(r.ctx))
		case <-r.manager.Exited():
			r.t.Fatal("the manager exited before ", what)
		case <-deadline:
			r.t.Fatal("gave up waiting for ", what)
		case <-time.After(period):
		}
	}
}

func (r *run) measure(program string, pods int) {
	var background sync.WaitGroup
	defer background.Wait()
	ctx, fail := context.WithCancelCause(r.t.Context())
	defer fail(nil)
	r.ctx, r.cluster = ctx, newCluster(pods, fail)
	changes := newChurn(r.cluster)
	if *withDaemons {
		r.cluster.addDaemonSet()
		background.Go(func() { r.cluster.changeDaemons(ctx) })
	}
	background.Go(func() { r.cluster.renewLeases(ctx) })
	background.Go(func() { r.cluster.reportStatuses(ctx) })
	r.note("Pods", float64(pods))
	r.note("Nodes", float64(r.cluster.nodes))

	r.start(program)
	r.phase("At rest", "rest", func() {
		end := time.Now().Add(*restLength)
		r.await("the end of the rest", time.Second/10, func() bool { return time.Now().After(end) })
	})
	for _, resource := range []string{"pods", "deployments", "replicasets", "endpoints", "endpointslices"} {
		if n := r.cluster.written()[resource]; n > 0 {
			r.t.Errorf("the cluster was settled, but the manager sent %d writes of %s", n, resource)
		}
	}
	for text := range strings.SplitSeq(*rates, ",") {
		rate, err := strconv.Atoi(text)
		must(r.t, err)
		if keptUp := r.churn(changes, rate); !keptUp {
			r.t.Logf("The manager fell behind at %d changes a second for each million pods", rate)
			break
		}
	}
	r.t.Log("Writes in all: ", r.cluster.written())

	began := time.Now()
	_, err := r.manager.fetch("/metrics")
	must(r.t, err)
	r.note("One scrape of /metrics, ms", time.Since(began).Seconds()*1000)
	r.note("Peak RSS, MiB", r.manager.mebibytes("VmHWM"))
	r.manager.profile(fmt.Sprint("heap-", pods), "heap?gc=1")
	heap, err := r.manager.fetch("/debug/pprof/heap?gc=1&debug=1")
	must(r.t, err)
	r.note("Heap after a collection, MiB", numberAfter(heap, "# HeapAlloc =")/(1<<20))
}

// start lasts until every Deployment, ReplicaSet, Service and node has been reconciled.
func (r *run) start(program string) {
	c, began := r.cluster, time.Now()
	r.manager = startManager(r.t, program, c)
	r.await("its port", time.Second/10, func() bool { _, err := r.manager.fetch("/metrics"); return err == nil })
	defer r.manager.profileCPU(fmt.Sprint("start-", c.pods))()
	r.await("the list of pods", time.Second/100, c.collection("pods").isWatched)
	r.note("Start: until pods are listed, s", time.Since(began).Seconds())
	r.await("the first reconciles", time.Second, func() bool {
		return r.manager.hasReconciled(map[string]int{
			"deployment": c.apps, "replicaset": c.apps, "endpoint": c.apps, "endpoint_slice": c.apps, "node_lifecycle_controller": c.nodes,
		})
	})
	r.note("Start: until all is reconciled, s", time.Since(began).Seconds())
	r.note("Start: CPU, s", cpuOf(r.t, r.manager.PID()))
	r.note("Start: peak RSS, MiB", r.manager.mebibytes("VmHWM"))
	r.noteHeartbeats("Start")
	r.await("the Leases to catch up", behind, c.collection("leases").isCurrent)
	r.note("Start: until Leases have caught up, s", time.Since(began).Seconds())
	c.collection("leases").takeDelay()
}

func (r *run) noteHeartbeats(phase string) {
	r.note(phase+": most that Leases fell behind, ms", r.cluster.collection("leases").takeDelay().Seconds()*1000)
}

// phase notes what the manager and the generator use during the work.
func (r *run) phase(name, profile string, work func()) {
	defer r.manager.profileCPU(fmt.Sprint(profile, "-", r.cluster.pods))()
	began, manager, generator := time.Now(), cpuOf(r.t, r.manager.PID()), cpuOf(r.t, os.Getpid())
	work()
	took := time.Since(began).Seconds()
	r.note(name+": CPU, ms/s", 1000*(cpuOf(r.t, r.manager.PID())-manager)/took)
	r.note(name+": the generator's CPU, ms/s", 1000*(cpuOf(r.t, os.Getpid())-generator)/took)
	r.note(name+": RSS at the end, MiB", r.manager.mebibytes("VmRSS"))
	r.noteHeartbeats(name)
}

func (r *run) churn(changes *churn, rate int) (keptUp bool) {
	name, before, began, length := fmt.Sprint("At ", rate), r.cluster.written(), time.Now(), *churnLength
	var made, writes int
	r.phase(name, fmt.Sprint("churn-", rate), func() {
		made = changes.run(r.ctx, rate*r.cluster.pods/1_000_000, length)
		for resource, n := range r.cluster.written() {
			writes += n - before[resource]
		}
	})
	r.note(name+": pod changes a second", float64(made)/length.Seconds())
	r.note(name+": the manager's writes a second", float64(writes)/length.Seconds())
	r.await("slices to show every change, and one new pod for each deleted one", tick, changes.over)
	end := began.Add(length)
	late := changes.lagOf(0.5, end.Add(-length/3), end)
	r.note(name+": pod to EndpointSlice, median, ms", changes.lagOf(0.5, began, end))
	r.note(name+": the same, p99, ms", changes.lagOf(0.99, began, end))
	r.note(name+": the median in the last third, ms", late)
	return late < behind.Seconds()*1000
}
