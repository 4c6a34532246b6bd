package controllers

import (
	"github.com/trimtab/controller-manager/internal/catalog"
	"github.com/trimtab/controller-manager/pkg/controllers/replication"
)

func workloads() map[catalog.Name]row {
	return map[catalog.Name]row{
		catalog.ReplicaSet: func(env Environment) (declare, error) {
			return with(replication.New, replication.Config{Workers: int(env.Settings.ReplicaSet.Workers)})
		},
		catalog.ReplicationController: func(env Environment) (declare, error) {
			return with(replication.New, replication.Config{ReplicationControllers: true, Workers: int(env.Settings.ReplicationController.Workers)})
		},
	}
}
