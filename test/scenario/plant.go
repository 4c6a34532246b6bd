package scenario

import (
	"path"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
)

// Plant stores the object in that directory of etcd as the API server would, but past all its checks.
func (s *Scenario) Plant(etcd clientv3.KV, directory string, o Object) error {
	gvk, err := s.Client.GroupVersionKindFor(o)
	if err != nil {
		return err
	}
	o.GetObjectKind().SetGroupVersionKind(gvk)
	o.SetResourceVersion("")
	value, err := runtime.Encode(protobuf.NewSerializer(nil, nil), o)
	if err == nil {
		_, err = etcd.Put(s.Context(), path.Join("/registry", directory, o.GetNamespace(), o.GetName()), string(value))
	}
	return err
}
