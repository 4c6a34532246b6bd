.PHONY: image dist e2e

IMAGE ?= localhost/trimtab/controller-manager
ARCHES ?= amd64,arm64
FLAVORS ?= full,providerless
PLUGINS ?= linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64
RELEASE = $(GO) run ./cmd/release --version '$(VERSION)' --ldflags '$(LDFLAGS)' --arches '$(ARCHES)' --flavors '$(FLAVORS)'

image: ## Write OCI archives to dist/, without a Docker daemon
	$(RELEASE) image --repository '$(IMAGE)'

dist: ## Write release archives and their checksums to dist/
	$(RELEASE) dist --plugins '$(PLUGINS)'

e2e: ## Boot a kubeadm cluster with our image in a QEMU guest, and test it
	$(GO) run ./cmd/release image --version devel --ldflags '$(LDFLAGS)' --arches amd64 --flavors full --dir bin/e2e
	$(GO) test -c -vet=off -ldflags=-s -tags e2e -o bin/e2e/e2e.test ./test/e2e
	$(GO) run ./test/e2e/boot bin/e2e/e2e.test bin/e2e/trimtab-devel-image.tar
