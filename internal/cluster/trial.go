package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trimtab/controller-manager/internal/kube"
	"github.com/trimtab/controller-manager/internal/kube/gate"
	"github.com/trimtab/controller-manager/internal/kube/wire"
)

// replicaSetMaker is the one account whose stock role may create a ReplicaSet.
const replicaSetMaker = "deployment-controller"

// ErrNoTrials means that this manager may not put the question, however often it tries.
var ErrNoTrials = errors.New("this manager makes no trials")

// Trials asks the server what it would store. It does so under the Deployment controller's account, whoever asks.
type Trials struct{ cluster *Cluster }

// NewTrials belongs in a controller's constructor: each may get write slots and a token of its own.
func NewTrials(c *Cluster) Trials {
	if c.access.Identity.Account != replicaSetMaker {
		c = New(c.access.As(replicaSetMaker))
	}
	return Trials{cluster: c}
}

// ReplicaSet returns the set as the server would store it, managedFields included, and
// stores nothing. The request reaches admission webhooks even so, and a manager that
// only records sends none: the error is then ErrNoTrials.
func (t Trials) ReplicaSet(ctx context.Context, set *appsv1.ReplicaSet) (*appsv1.ReplicaSet, error) {
	c := t.cluster
	k := kube.Namespaced(appsv1.SchemeGroupVersion, "ReplicaSet", "replicasets", kube.InFull)
	req, err := c.access.Shared.Carry(c.access.Writer.Verb(http.MethodPost).AbsPath(k.Path(set.Namespace)).Param("dryRun", metav1.DryRunAll).MaxRetries(0).
		SetHeader("Accept", c.access.Shared.Accept(k, false)), k, set.DeepCopy())
	if err != nil {
		return nil, fmt.Errorf("encode %s: %w", KeyOf(set), err)
	}
	reply, err := wire.Fetch(ctx, req, c.access.Shared.TypedDecoder(k))
	if errors.Is(err, gate.ErrRecorded) {
		return nil, ErrNoTrials
	}
	tried, ok := reply.(*appsv1.ReplicaSet)
	if err == nil && !ok {
		err = fmt.Errorf("the reply is a %T, not a ReplicaSet", reply)
	}
	return tried, err
}

// Unanimous reports whether all trials reach servers of one release, which have the same defaults.
func (t Trials) Unanimous() bool { return t.cluster.access.Shared.Unanimous() }
