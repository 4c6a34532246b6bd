.PHONY: bench-million

bench-million: ## Feed the manager a generated cluster of a million pods, and a tenth of it; needs 10 GiB
	GOGC=100 $(GO) test -vet=off -count=1 -timeout 1h -tags $(LEAN),bench -v ./test/million $(BENCH_FLAGS)
