package rbln

import (
	"cmp"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
)

// The value is not repeated: a URL can hold a password.
var errCollector = errors.New("devicePlugin.otlpEndpoint must be host:port or an http:// or https:// URL, such as collector.monitoring:4317")

// CollectorURL reads an OTLP endpoint. host:port means plain gRPC, as collectors inside a cluster usually speak it.
func CollectorURL(endpoint string) (string, error) {
	if _, port, err := net.SplitHostPort(endpoint); err == nil && port != "" && !strings.Contains(endpoint, "/") {
		endpoint = "http://" + endpoint
	}
	parsed, err := url.Parse(endpoint)
	if err != nil || parsed.Hostname() == "" || parsed.Scheme != "http" && parsed.Scheme != "https" {
		return "", errCollector
	}
	if port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "80"), 10, 16); err != nil || port == 0 {
		return "", errCollector
	}
	return parsed.String(), nil
}
