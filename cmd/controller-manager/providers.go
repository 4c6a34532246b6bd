//go:build !providerless

package main

// Only the command links the providers, so that a program built on app carries no cloud SDK.
import (
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/aws"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/gce"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/openstack"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/ovirt"
	_ "github.com/trimtab/controller-manager/pkg/cloudprovider/vagrant"
)
