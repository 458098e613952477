SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:

# One setting for lint, vet, builds and the end-to-end tests lets them share
# Go's build cache. Only the race detector needs cgo.
export CGO_ENABLED := 0
export GOFLAGS := $(sort $(or $(GOFLAGS),$(shell go env GOFLAGS 2>/dev/null)) -trimpath -tags=grpcnotrace)

# A cache shared between checkouts replays findings under paths whose nolint comments it cannot read.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

# Recipes read these from the environment, so the shell never parses them.
export IMAGE VERSION ARCH DOWNLOAD_URL PLATFORMS LANES RUN

DEV_IMAGE := example.com/rbln/rbln-npu-operator:dev
BUILD_IMAGE := go run ./build/image -version "$$VERSION"
LAB := go run ./tests/lab/cmd/lab

.PHONY: help generate lint lint-generated test test-quick test-unit test-e2e test-releases test-kueue test-kernel bench soak soak-model plugin image push release demo demo-down clean prerequisites

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

generate: ## Regenerate the CRDs and generated Go code
	go generate ./...

lint: lint-generated ## Run the linters; check that generated files and go.mod are current
	go mod tidy -diff
	go vet ./...
	linter=$$($(LAB) tool golangci-lint); "$$linter" run

# Generating in a copy leaves the tree alone and works with uncommitted changes.
lint-generated:
	@copy=$$(mktemp -d); trap 'rm -rf "$$copy"' EXIT; \
	tar -c --exclude=./.git --exclude=./dist --exclude=./bin . | tar -x -C "$$copy"; \
	go -C "$$copy" generate ./...; \
	diff -ru --no-dereference -x .git -x dist -x bin . "$$copy" || \
		{ echo "Generated files are out of date: run 'make generate'." >&2; exit 1; }

test: prerequisites ## Run the unit and end-to-end tests (needs root)
	@tests/run.sh all

test-quick: ## Run the fast unit tests, without the race detector
	@tests/run.sh quick

test-unit: ## Run the unit tests
	@tests/run.sh unit

test-e2e: prerequisites ## Run the end-to-end tests on local clusters (needs root): [LANES=<clusters at a time; default: 3>]
	@tests/run.sh e2e

test-releases: prerequisites ## Run the main tests on the Kubernetes releases that test-e2e leaves out (needs root)
	@tests/run.sh releases

test-kueue: prerequisites ## Build Kueue, and run demo/kueue with it on a local cluster (needs root)
	@tests/run.sh kueue

test-kernel: prerequisites ## Run the tests that need a real kernel, in a QEMU guest (needs root): [RUN=<regexp of test names>]
	$(BUILD_IMAGE) -image $(DEV_IMAGE)
	go run ./tests/kernel -run "$$RUN"

bench: prerequisites ## Print each performance figure beside its baseline (needs root): [BENCH=<regexp of benchmark names>]
	$(BUILD_IMAGE) -image $(DEV_IMAGE)
	go test -p 1 -run '^$$' -bench "$${BENCH:-.}" -benchtime 1x -timeout 60m ./tests/bench/... ./pkg/internal/node/dra \
		./pkg/internal/control/preemption | tee dist/bench.log
	@echo; grep '^| ' dist/bench.log | cut -c 3-

soak: soak-model ## Run soak-model, then pod churn with faults on a local cluster (needs root): [DURATION=10m] [SEED=<default: random>]
	$(BUILD_IMAGE) -image $(DEV_IMAGE)
	go test -count=1 -v -timeout 0 -tags grpcnotrace,soak -run '^TestSoak$$' ./tests/e2e -soak.duration "$${DURATION:-10m}" -soak.seed "$${SEED:-0}"

soak-model: prerequisites ## Run the node's model test at length (needs root): [STEPS=100000] [SEED=<default: random>]
	go test -count=1 -v -timeout 60m -run '^TestModel$$' ./pkg/internal/node/prepare -model.steps "$${STEPS:-100000}" -model.seed "$${SEED:-0}"

plugin: ## Build the kubectl plugin as bin/kubectl-rbln: [VERSION=<default: dev>]
	go build -ldflags "-X rbln-npu-operator/pkg/internal/version.Version=$${VERSION:-dev}" -o bin/ ./cmd/kubectl-rbln

image: ## Write dist/image.tar for this machine: IMAGE=<ref> [VERSION=<default: the tag>]
	@$(BUILD_IMAGE) -image "$$IMAGE"

push: ## Push the image: IMAGE=<ref> [VERSION=<default: the tag>] [ARCH=amd64,arm64]
	@$(BUILD_IMAGE) -image "$$IMAGE" -push -arch "$$ARCH"

release: ## Write the chart, with that image as its default, and kubectl-rbln to dist/release: IMAGE=<ref> [VERSION] [PLATFORMS=<os/arch,...>] [DOWNLOAD_URL]
	@go run ./build/release -image "$$IMAGE" -version "$$VERSION" -platforms "$$PLATFORMS" -url "$$DOWNLOAD_URL"

demo: prerequisites ## Start a cluster with simulated NPUs and run the examples (needs root)
	@$(BUILD_IMAGE) -image "$${IMAGE:-$(DEV_IMAGE)}"
	@$(LAB) demo --image-tar dist/image.tar --image "$${IMAGE:-$(DEV_IMAGE)}"

demo-down: ## Remove the demo's cluster
	@$(LAB) down

clean: ## Remove what was built
	rm -rf dist bin

prerequisites:
	@missing=; \
	[ "$$(id -u)" = 0 ] || missing+=', root (run: sudo env "PATH=$$PATH" make $(MAKECMDGOALS))'; \
	command -v go >/dev/null || missing+=', Go on PATH (see https://go.dev/doc/install)'; \
	command -v $(firstword $(CC)) >/dev/null || missing+=', a C compiler (Debian, Ubuntu: apt-get install gcc libc6-dev)'; \
	[ -z "$(filter test test-e2e,$(MAKECMDGOALS))" ] || command -v prometheus >/dev/null || command -v apt-get >/dev/null || missing+=', prometheus and promtool on PATH (see https://prometheus.io/download)'; \
	[ -z "$$missing" ] || { echo "'make $(MAKECMDGOALS)' needs$${missing#,}." >&2; exit 1; }
