package wire

import (
	"cmp"
	"fmt"
	"reflect"
	"testing"

	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"sigs.k8s.io/randfill"

	"github.com/trimtab/controller-manager/internal/kube"
	"github.com/trimtab/controller-manager/internal/kube/pod"
)

var wholeSerializer = protobuf.NewSerializer(kube.Scheme(), kube.Scheme())

func onTheWire(tb testing.TB, o runtime.Object, kind string) []byte {
	tb.Helper()
	o.GetObjectKind().SetGroupVersionKind(v1.SchemeGroupVersion.WithKind(kind))
	wire, err := runtime.Encode(wholeSerializer, o)
	if err != nil {
		tb.Fatal(err)
	}
	return wire
}

func decoded[T runtime.Object](tb testing.TB, decoder runtime.Decoder, wire []byte) T {
	tb.Helper()
	o, err := runtime.Decode(decoder, wire)
	if err != nil {
		tb.Fatal(err)
	}
	return o.(T)
}

func TestCutPodsCompactAsWholeOnesDo(t *testing.T) {
	for seed := range int64(200) {
		var sent v1.Pod
		randfill.NewWithSeed(seed).NilChance(0.3).NumElements(1, 2).Fill(&sent)
		// Chance would never make these agree.
		sent.Spec.Volumes = append(sent.Spec.Volumes, v1.Volume{Name: "data", VolumeSource: v1.VolumeSource{PersistentVolumeClaim: &v1.PersistentVolumeClaimVolumeSource{}}})
		sent.Spec.Containers = append(sent.Spec.Containers, v1.Container{Name: "main", Image: "image", VolumeMounts: []v1.VolumeMount{{Name: "data"}}})
		for i := range sent.Status.ContainerStatuses {
			sent.Status.ContainerStatuses[i].Name = sent.Spec.Containers[0].Name
		}
		one, list := onTheWire(t, &sent, "Pod"), onTheWire(t, &v1.PodList{Items: []v1.Pod{sent, sent}}, "PodList")
		want := pod.Of(decoded[*v1.Pod](t, wholeSerializer, one))
		cutter := Cutting()
		_, items, err := itemsOf[v1.Pod](cutter, list)
		if err != nil {
			t.Fatal(err)
		}
		for _, cut := range []*v1.Pod{decoded[*v1.Pod](t, cutter, one), &items[1]} {
			if got := pod.Of(cut); !reflect.DeepEqual(got, want) || cut.Spec.Containers[len(cut.Spec.Containers)-1].Image != "" {
				t.Fatalf("seed %d: nothing was cut, or too much: got %+v, want %+v", seed, got, want)
			}
		}
		if _, err := runtime.Decode(cutter, one[:len(one)/2]); err == nil {
			t.Fatalf("seed %d: half a pod decodes", seed)
		}
	}
}

func shrunk(o runtime.Object) *pod.Pod {
	return NewShrinker().Shrink(kube.Kind{Form: kube.Trimmed}, o.(kube.Object)).(*pod.Pod)
}

func TestReplicasCompactAsWholePodsDo(t *testing.T) {
	sources := reflect.TypeFor[v1.VolumeSource]().NumField()
	var split int
	for seed := range 10 * sources {
		var sent v1.Pod
		randfill.NewWithSeed(int64(seed)).NilChance(0.3).NumElements(1, 2).Fill(&sent)
		// Each kind of volume in turn.
		sent.Spec.Volumes = []v1.Volume{{Name: "data"}}
		source := reflect.ValueOf(&sent.Spec.Volumes[0].VolumeSource).Elem().Field(seed % sources)
		source.Set(reflect.New(source.Type().Elem()))
		for _, statuses := range [][]v1.ContainerStatus{sent.Status.ContainerStatuses, sent.Status.InitContainerStatuses} {
			for i := range statuses {
				statuses[i].Name = "gone" // or chance could make a resize
			}
		}
		metav1.SetMetaDataAnnotation(&sent.ObjectMeta, v1.PodDeletionCost, "1")
		var first *pod.Pod
		for _, node := range []string{"a", "b"} {
			sent.Name, sent.Spec.NodeName, sent.Spec.Hostname, sent.Annotations["example.com/address"] = node, node, node, node
			wire := onTheWire(t, &sent, "Pod")
			want, object := pod.Of(decoded[*v1.Pod](t, wholeSerializer, wire)), decoded[runtime.Object](t, Sharing(), wire)
			got := shrunk(object)
			if first = cmp.Or(first, got); !reflect.DeepEqual(got, want) {
				t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
			}
			if _, isReplica := object.(*replica); isReplica {
				if split++; got.Spec != first.Spec || reflect.ValueOf(got.Annotations).Pointer() != reflect.ValueOf(first.Annotations).Pointer() {
					t.Fatalf("seed %d: two replicas do not share their spec and metadata", seed)
				}
			}
		}
	}
	if want := 10 * 2 * len(nodeLocalSources); split != want {
		t.Errorf("%d pods were decoded as replicas; want %d", split, want)
	}
}

func TestReplicaThatIsBeingResizedKeepsItsSizes(t *testing.T) {
	sent := replicas(t, 2)(0)
	before := shrunk(decoded[runtime.Object](t, Sharing(), onTheWire(t, sent, "Pod")))
	sent.Status.ContainerStatuses[0].AllocatedResources = v1.ResourceList{v1.ResourceCPU: resource.MustParse("7")}
	got := shrunk(decoded[runtime.Object](t, Sharing(), onTheWire(t, sent, "Pod")))
	if len(before.Details.Resizes) != 0 || len(got.Details.Resizes) != 1 || got.Details.Resizes[0].Allocated.Cpu().Value() != 7 {
		t.Errorf("the resizes were %v, and then %v", before.Details.Resizes, got.Details.Resizes)
	}
}

// Quota counts again when a pod's Spec is another, which wipes out what the server has charged for pods that no cache shows yet.
func TestReplicaKeepsItsSpecAsItStarts(t *testing.T) {
	sent := replicas(t, 2)(0)
	node, app := sent.Spec.NodeName, sent.Spec.Containers[0]
	var first *pod.Pod
	for i, statuses := range [][]v1.ContainerStatus{nil, nil, {{Name: app.Name}}, {{Name: app.Name, AllocatedResources: app.Resources.Requests, Resources: &app.Resources}}} {
		if sent.Spec.NodeName, sent.Status.ContainerStatuses = node, statuses; i == 0 {
			sent.Spec.NodeName = ""
		}
		got := shrunk(decoded[runtime.Object](t, Sharing(), onTheWire(t, sent, "Pod")))
		if first = cmp.Or(first, got); got.Spec != first.Spec {
			t.Errorf("on node %q and with the statuses %v, the pod has another Spec", sent.Spec.NodeName, statuses)
		}
	}
}

// Replicas are decoded through one pod that is used again.
func TestReplicaKeepsNothingOfThePodThatDecodedIt(t *testing.T) {
	var sent []*v1.Pod
	var got []*pod.Pod
	for seed := range int64(20) {
		one := filled(&v1.Pod{}, seed)
		one.Spec.Volumes, one.Status.Phase = nil, v1.PodFailed
		wire := onTheWire(t, one, "Pod")
		sent, got = append(sent, decoded[*v1.Pod](t, wholeSerializer, wire)), append(got, shrunk(decoded[runtime.Object](t, Sharing(), wire)))
	}
	for i := range sent {
		if want := pod.Of(sent[i]); !reflect.DeepEqual(got[i], want) {
			t.Errorf("pod %d became %+v; want %+v", i, got[i], want)
		}
	}
}

// BenchmarkFeedPodCache takes pods from their bytes into a cache with all its indexes.
func BenchmarkFeedPodCache(b *testing.B) {
	for name, decoder := range map[string]runtime.Decoder{"shared": Sharing(), "cut": Cutting(), "whole": wholeSerializer} {
		for _, pods := range []int{15000, 150000} {
			b.Run(fmt.Sprint(name, "/", pods), func(b *testing.B) {
				replica, wire := replicas(b, 20), make([][]byte, pods)
				for i := range wire {
					wire[i] = onTheWire(b, replica(i), "Pod")
				}
				for b.Loop() {
					s, shrinker := indexed(), NewShrinker()
					for _, sent := range wire {
						put(s, shrinker.Shrink(kube.Kind{Form: kube.Trimmed}, decoded[kube.Whole](b, decoder, sent)))
					}
				}
				b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*pods), "µs/pod")
			})
		}
	}
}
