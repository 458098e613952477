// Package harness runs end-to-end tests: it starts a lab cluster, installs the chart with the
// image in dist/image.tar, and checks what containers and nodes see against the simulated
// hardware. It knows the product only from outside.
//
// A top-level test calls Start, and its subtests share that cluster, so `go test -run` picks a
// cluster. A subtest works in a Namespace of its own. The package's TestMain must call Main.
package harness

import (
	"context"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"rbln-npu-operator/tests/lab"
)

// sweeperVariable names a cluster, and turns the test binary into its sweeper.
const sweeperVariable = "RBLN_E2E_SWEEPER"

// patience only ends a test that has failed, so it allows for a very slow machine.
var patience = lab.Timeout(90 * time.Second)

// The default differs from the demo's, which may stay up meanwhile.
var clusterName = flag.String("cluster", "e2e", "name of the lab's cluster; runs at the same time need one each")

// Main is the TestMain of a package that uses the harness.
func Main(m *testing.M) {
	if name := os.Getenv(sweeperVariable); name != "" {
		_, _ = io.Copy(io.Discard, os.Stdin)
		if err := lab.Down(name); err != nil {
			fmt.Fprintf(os.Stderr, "%v: run `%s`\n", err, lab.CommandLine(name, "down"))
			os.Exit(1)
		}
		return
	}
	// The tests mostly wait, so the number of CPUs is too low a default. The command line still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	log.SetLogger(klog.Background()) // or a client made after the first 30 s prints a stack trace
	m.Run()
}

// removeAfter removes the cluster when the test ends. Another process does it, when its input
// closes, because Ctrl-C, a panic and go test's timeout end this one without its cleanups.
func removeAfter(t testing.TB) {
	t.Helper()
	self, err := os.Executable()
	Check(t, err)
	sweeper := exec.Command(self)
	sweeper.Env = append(os.Environ(), sweeperVariable+"="+*clusterName)
	sweeper.Stderr = os.Stderr
	sweeper.SysProcAttr = &syscall.SysProcAttr{Setsid: true} // out of Ctrl-C's reach
	input, err := sweeper.StdinPipe()
	Check(t, err)
	Check(t, sweeper.Start())
	t.Cleanup(func() {
		input.Close()
		if err := sweeper.Wait(); err != nil {
			t.Errorf("remove the cluster: %v", err)
		}
	})
}

// Check ends the test if there is an error.
func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually waits until condition returns nil, or ends the test with its last error.
// It works in a cleanup too.
func Eventually(t testing.TB, what string, condition func(context.Context) error) {
	t.Helper()
	EventuallyAfter(t, 0, what, condition)
}

// EventuallyAfter is Eventually for what is known to take up to delay.
func EventuallyAfter(t testing.TB, delay time.Duration, what string, condition func(context.Context) error) {
	t.Helper()
	for deadline := time.Now().Add(delay + patience); ; {
		began := time.Now()
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		err := condition(ctx)
		cancel()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for %s: %v", delay+patience, what, err)
		}
		// A costly condition, such as one that runs kubectl, must leave the processors to what it waits for.
		time.Sleep(min(max(200*time.Millisecond, 3*time.Since(began)), time.Second))
	}
}
