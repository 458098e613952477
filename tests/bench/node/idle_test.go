package node

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/sim"
)

const (
	// idleWindow takes in one of each thing that the agent does every minute.
	idleWindow = time.Minute
	// settling lets the status and the last traces go out.
	settling    = 6 * time.Second
	probePeriod = 10 * time.Second
)

// idler is an agent that is being watched, with what it used in the window.
type idler struct {
	*node
	probes string

	cpu              time.Duration
	resident, mapped float64
	apiWrites, smi   int
}

func BenchmarkIdle(b *testing.B) {
	c, collector := newCluster(b), serveCollector(b)
	start := func(name string, hardware sim.Spec) *idler {
		port := freePort(b)
		return &idler{probes: "http://127.0.0.1:" + port, node: c.startNode(b, name, sim.NewHost(b, hardware),
			"--healthcheck-port", port, "--metrics-port", freePort(b), "--otlp-endpoint", collector)}
	}
	noChips := sim.CA25x8()
	noChips.Chips = nil
	empty, free, full := start("empty", noChips), start("free", sim.CA25x8()), start("full", sim.CA25x8())
	claims := full.schedule()
	must(b, full.prepare(claims...))
	full.awaitHolders(len(claims))
	time.Sleep(settling)

	watch(b, empty, free, full)
	for _, agent := range []struct {
		*idler
		state string
		// calls allows for the reading of held chips' utilization, once a minute.
		calls int
	}{{free, "all free", 0}, {full, "each held by a claim", 1}} {
		figure.Figure{
			Work:     fmt.Sprintf("Idle agent with 32 chips, %s, for %s", agent.state, idleWindow),
			Measured: agent.String(),
			Baseline: empty.String() + " on a node with no NPU",
			Target:   fmt.Sprintf("at most 47 MiB, under 1%% of a core, no writes, at most %d calls", agent.calls),
			Met:      agent.resident <= 47 && agent.share() < 1 && agent.apiWrites == 0 && agent.smi <= agent.calls,
		}.Print()
	}
}

func freePort(b *testing.B) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b, err)
	must(b, listener.Close())
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// watch measures the agents side by side, and probes them as the kubelet would.
func watch(b *testing.B, agents ...*idler) {
	for _, a := range agents {
		must(b, a.host.ResetCalls())
		if a.cpu, a.apiWrites = a.cpuTime(), a.writes(b, a.name); a.apiWrites == 0 {
			b.Fatalf("the audit log does not show that %s wrote its status", a.name)
		}
	}
	ticker := time.NewTicker(time.Second)
	defer ticker.Stop()
	for elapsed := time.Duration(0); elapsed < idleWindow; elapsed += time.Second {
		for _, a := range agents {
			if elapsed%probePeriod == 0 {
				a.probe("/healthz")
				a.probe("/readyz")
			}
			a.resident, a.mapped = max(a.resident, a.mebibytes("VmRSS")), max(a.mapped, a.mebibytes("RssFile"))
		}
		<-ticker.C
	}
	for _, a := range agents {
		a.cpu, a.apiWrites = a.cpuTime()-a.cpu, a.writes(b, a.name)-a.apiWrites
		a.smi, _ = a.calls()
	}
}

func (a *idler) share() float64 { return 100 * a.cpu.Seconds() / idleWindow.Seconds() }

func (a *idler) String() string {
	return fmt.Sprintf("at most %.1f MiB resident (%.1f MiB of the program's file), %.2f%% of a core, %d API writes, %d rbln-smi calls",
		a.resident, a.mapped, a.share(), a.apiWrites, a.smi)
}

func (a *idler) probe(path string) {
	kubelet := http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := kubelet.Get(a.probes + path)
	must(a.b, err)
	must(a.b, response.Body.Close())
	if response.StatusCode != http.StatusOK {
		a.b.Fatalf("%s of %s: %s", path, a.name, response.Status)
	}
}

// cpuTime reads the process's clock, as clock_getcpuclockid(3) names it. /proc counts only in ticks.
func (a *idler) cpuTime() time.Duration {
	var used unix.Timespec
	must(a.b, unix.ClockGettime(int32(^a.pid<<3|2), &used))
	return time.Duration(used.Nano())
}

func (a *idler) mebibytes(field string) float64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", a.pid))
	must(a.b, err)
	match := regexp.MustCompile(field + `:\s*(\d+) kB`).FindSubmatch(status)
	if match == nil {
		a.b.Fatalf("the agent of %s has no %s: has it ended?", a.name, field)
	}
	kibibytes, err := strconv.ParseFloat(string(match[1]), 64)
	must(a.b, err)
	return kibibytes / 1024
}
