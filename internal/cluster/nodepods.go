package cluster

import (
	v1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
)

// PodsOfNode returns, whole, the pods of one node. It is for a process on that node, which watches no others.
func PodsOfNode(c *Cluster, node types.NodeName) View[*v1.Pod] {
	return selected[*v1.Pod](c, namespaced(v1.SchemeGroupVersion, "Pod", "pods", whole), "", "spec.nodeName", string(node)).View
}
