#!/usr/bin/env bash
# Runs a set of tests, and prints the time of each phase and cluster. Start it through make, which sets Go's flags.
set -euo pipefail
cd "$(dirname "$0")/.."

# Compilers, API servers, Helm and kubectl are all Go programs, and this trades their memory for time.
export GOGC=${GOGC:-300}
export GORACE=atexit_sleep_ms=0
# A cluster's tests mostly wait, so several clusters run at a time.
lanes=${LANES:-3}
# These start first, so that no lane is left with a long test at the end.
longest=(TestNewestKubernetes TestDrivers TestTakeover TestLifecycle TestDRA TestDevicePlugin)
# Only these packages' tests run goroutines side by side, and the race detector makes a test several times slower.
concurrent='/pkg/internal/(node(/|$)|control(/metrics|/upgrade)?$)|/tests/sim(/|$)'
needs_cluster='/tests/(e2e|bench)(/|$)|/tests/lab$'
slow='/pkg/internal/control$|/pkg/internal/node/agent$|/build/'

# phase runs a command and prints its time.
phase() {
	local name=$1 began=$SECONDS status=0
	shift
	"$@" || status=$?
	echo "== $name: $((SECONDS - began)) s$( ((status == 0)) || echo ', FAILED')"
	return "$status"
}

unit_packages() { go list ./... | grep -Ev "$needs_cluster"; }

# go_test reads package names. `make lint` does the vetting.
go_test() { xargs go test -vet=off -count=1 -parallel 4 -timeout 45m "$@"; }

test_unit() {
	local status=0
	unit_packages | grep -E "$concurrent" | CGO_ENABLED=1 go_test -race -ldflags=-linkmode=internal || status=1
	unit_packages | grep -Ev "$concurrent" | go_test || status=1
	return "$status"
}

test_quick() { unit_packages | grep -Ev "$slow" | go_test; }

build_e2e() {
	go run ./build/image -image example.com/rbln/rbln-npu-operator:dev &&
		go test -vet=off -c -tags "grpcnotrace,${1:-}" -o dist/ ./tests/e2e ./tests/lab
}

# test_cluster runs one top-level test of tests/e2e, or the lab's own tests. It prints their output only if they fail.
test_cluster() {
	local name=$1 log=dist/logs/$1.log
	if [[ $name == lab ]]; then
		env -C tests/lab ../../dist/lab.test -test.v -test.timeout 45m >"$log" 2>&1
	else
		env -C tests/e2e ../../dist/e2e.test -test.v -test.timeout 45m -test.run "^$name\$" -cluster "e2e-$LANE" >"$log" 2>&1
	fi || { cat "$log"; return 1; }
	grep -e '--- SKIP' "$log" || true
}

# test_clusters reads the names that test_cluster takes.
test_clusters() {
	mkdir -p dist/logs
	xargs --max-args 1 --max-procs "$lanes" --process-slot-var LANE tests/run.sh cluster
}

test_e2e() {
	{ printf '%s\n' "${longest[@]}" lab && dist/e2e.test -test.list '^Test'; } | awk '!seen[$0]++' | test_clusters
}

test_releases() { dist/e2e.test -test.list '^TestKubernetes' | test_clusters; }

case ${1:-} in
quick)
	phase 'quick tests' test_quick
	;;
unit)
	phase 'unit tests' test_unit
	;;
e2e)
	phase 'tools' go run ./tests/lab/cmd/lab fetch
	phase 'image and test programs' build_e2e
	phase 'end-to-end tests' test_e2e
	;;
releases)
	phase 'image and test programs' build_e2e releases
	# The first run builds Kubernetes inside these tests, which would slow another cluster down.
	lanes=${LANES:-1}
	phase 'releases' test_releases
	;;
kueue)
	phase 'image and test programs' build_e2e kueue
	# The first run builds Kueue inside this test.
	echo TestKueue | test_clusters
	;;
all)
	# One after the other is faster: on busy processors a cluster lives longer, and costs more in polls and heartbeats.
	status=0
	tests/run.sh unit || status=1
	tests/run.sh e2e || status=1
	exit "$status"
	;;
cluster)
	phase "$2" test_cluster "$2"
	;;
*)
	echo "usage: $0 quick|unit|e2e|releases|kueue|all" >&2
	exit 2
	;;
esac
