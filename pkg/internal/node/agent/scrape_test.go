package agent_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	dto "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"rbln-npu-operator/tests/sim"
)

func listen(t testing.TB) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	return listener
}

// withMetrics gives a node that has not started a port for its metrics.
func (r *rig) withMetrics() {
	free := listen(r.t)
	must(r.t, free.Close())
	r.config.MetricsPort, r.config.ReadingsMaxAge = free.Addr().(*net.TCPAddr).Port, 0
}

// hangCollection starts a collection whose rbln-smi hangs until it is killed or the faults are set again.
func (r *rig) hangCollection() {
	r.t.Helper()
	must(r.t, r.host.SetFaults(sim.Faults{Query: sim.CommandFault{Mode: sim.Hang, Times: 1}}))
	eventually(r.t, func() error {
		_, err := r.scrape("0.1")
		if err == nil && r.host.Faults().Query.Mode == sim.Hang {
			return errors.New("rbln-smi has not been run")
		}
		return err
	})
}

type scraped map[string]*dto.MetricFamily

// scrape states its timeout in seconds, as Prometheus does.
func (r *rig) scrape(timeout string) (scraped, error) {
	request, err := http.NewRequestWithContext(r.t.Context(), http.MethodGet, fmt.Sprintf("http://127.0.0.1:%d/metrics", r.config.MetricsPort), nil)
	if err != nil {
		return nil, err
	}
	request.Header.Set("X-Prometheus-Scrape-Timeout-Seconds", timeout)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("scrape: %s", response.Status)
	}
	parser := expfmt.NewTextParser(model.LegacyValidation)
	return parser.TextToMetricFamilies(response.Body)
}

// values returns those of the series that a query such as "metric label=value" selects.
// A histogram's value is its count.
func (s scraped) values(query string) (values []float64) {
	words := strings.Fields(query)
	for _, series := range s[words[0]].GetMetric() {
		missing := map[string]bool{}
		for _, word := range words[1:] {
			missing[word] = true
		}
		for _, label := range series.GetLabel() {
			delete(missing, label.GetName()+"="+label.GetValue())
		}
		if len(missing) == 0 {
			values = append(values, series.GetGauge().GetValue()+series.GetCounter().GetValue()+float64(series.GetHistogram().GetSampleCount()))
		}
	}
	return values
}

// series maps queries to their values, separated by spaces.
type series map[string]string

func (s scraped) check(want series) error {
	for query, values := range want {
		if got := strings.Trim(fmt.Sprintf("%.12g", s.values(query)), "[]"); got != values {
			return fmt.Errorf("%s = [%s], want [%s]", query, got, values)
		}
	}
	return nil
}

func (r *rig) awaitSeries(want series) (last scraped) {
	r.t.Helper()
	eventually(r.t, func() (err error) {
		if last, err = r.scrape("10"); err != nil {
			return err
		}
		return last.check(want)
	})
	return last
}
