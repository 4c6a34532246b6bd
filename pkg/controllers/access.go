package controllers

import (
	"bytes"
	"cmp"
	"fmt"

	"k8s.io/client-go/util/cert"

	"github.com/trimtab/controller-manager/internal/catalog"
	"github.com/trimtab/controller-manager/internal/userfile"
	"github.com/trimtab/controller-manager/pkg/controllers/rootca"
	"github.com/trimtab/controller-manager/pkg/controllers/serviceaccount"
)

func access() map[catalog.Name]row {
	return map[catalog.Name]row{
		catalog.ServiceAccount: func(Environment) (declare, error) { return with(serviceaccount.New, serviceaccount.Config{}) },
		catalog.RootCAPublisher: func(env Environment) (declare, error) {
			bundle, err := rootCA(env)
			if err != nil {
				return nil, err
			}
			return with(rootca.New, rootca.Config{Bundle: string(bundle)})
		},
	}
}

// rootCA returns the CAs that pods are given: those of --root-ca-file, or else the kubeconfig's.
func rootCA(env Environment) ([]byte, error) {
	path := cmp.Or(env.Settings.RootCA.File, env.Client.CAFile)
	if path == "" {
		return env.Client.CAData, nil
	}
	bundle, err := userfile.Read(path)
	if err != nil {
		return nil, fmt.Errorf("--root-ca-file: %w", err)
	}
	if _, err := cert.ParseCertsPEM(bundle); err != nil {
		return nil, fmt.Errorf("--root-ca-file: %s must hold PEM certificates: %w", path, err)
	}
	if bytes.Contains(bundle, []byte("PRIVATE KEY-----")) {
		return nil, fmt.Errorf("--root-ca-file: %s holds a private key, which every pod could then read; give a file with only certificates", path)
	}
	return bundle, nil
}
