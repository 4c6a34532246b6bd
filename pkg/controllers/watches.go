package controllers

import (
	"k8s.io/client-go/rest"

	"github.com/trimtab/controller-manager/internal/catalog"
	"github.com/trimtab/controller-manager/internal/cluster"
	"github.com/trimtab/controller-manager/pkg/controllers/accounttoken"
	"github.com/trimtab/controller-manager/pkg/controllers/nodeipam"
	"github.com/trimtab/controller-manager/pkg/options"
)

// Watches returns the resources that a controller asks for, by declaring it on
// c, where it must never run. It needs no keys, ranges or cloud.
func Watches(name catalog.Name, c *cluster.Cluster) []string {
	switch name {
	case catalog.ServiceAccountToken:
		accounttoken.New(c, accounttoken.Config{})
	case catalog.NodeIPAM:
		nodeipam.New(c, nodeipam.Config{})
	default:
		if configure := table()[name]; configure != nil {
			if declare, _ := configure(Environment{Settings: options.NewCMServer(), Client: &rest.Config{}}); declare != nil {
				declare(c)
			}
		}
	}
	return c.Watched()
}
