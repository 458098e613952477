package bundle

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"rbln-npu-operator/pkg/internal/control/config"
)

const (
	redacted = "REDACTED"
	// minSecret keeps values such as "true" and "debug" from being struck out of every log.
	minSecret = 6
)

// ownEnv are the variables, beside the agent's managed ones, that the chart or the controller sets.
var ownEnv = []string{
	"OPERATOR_NAMESPACE", "AGENT_IMAGE", "AGENT_IMAGE_PULL_POLICY", "AGENT_IMAGE_PULL_SECRETS", "DRIVER_IMAGE_CHECK",
	"DRIVER_ID", "DRIVER_VERSION", "RBLN_DRIVER_READY_DIR", "RBLN_DRIVER_READY_FILE", "BOOT_ID",
}

var ownAnnotations = []string{"rebellions.ai/", "resource.kubernetes.io/", "meta.helm.sh/"}

// credentials match what is secret by its form, in any text.
var credentials = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`://[^\s"]*@`), "://" + redacted + "@"},
	{regexp.MustCompile(`(://[^\s"?]*\?)[^\s"]+`), "${1}" + redacted},
	// A login before a host with no scheme. An image's tag@sha256:digest is none.
	{regexp.MustCompile(`[\w.%-]+:[^\s"/@]+@([\w-]+[./]|[\w-]+:\d{1,5}\b)`), redacted + "@${1}"},
	{regexp.MustCompile(`\b(Bearer|Basic) [\w.~+/=-]{8,}`), "${1} " + redacted},
	{regexp.MustCompile(`(?i)((?:password|passwd|token|secret|api[_-]?key)(?:=|": ?)"?)[^\s",]+`), "${1}" + redacted},
}

// redactor takes secrets out of objects, and then out of any text that repeats them.
// It works on decoded JSON, so that it finds a field wherever a kind keeps it.
type redactor struct {
	secrets map[string]bool
}

// strip removes, in place, the fields that users fill freely. In a pod or its template, trustEnv
// keeps the variables that the operator sets.
func (r *redactor) strip(value any, trustEnv bool) {
	switch value := value.(type) {
	case []any:
		for _, item := range value {
			r.strip(item, trustEnv)
		}
	case map[string]any:
		// A container that a webhook has added may have anything on its command line.
		if command, _ := value["command"].([]any); len(command) == 0 || !isOurs(command[0]) {
			delete(value, "command")
			delete(value, "args")
		}
		for key, field := range value {
			switch key {
			case "annotations":
				stripAnnotations(field)
			case "env", "httpHeaders":
				r.stripValues(field, trustEnv)
			case "otlpEndpoint":
				r.remember(field)
				value[key] = redacted
			case "parameters", "data", "flexVolume", "volumeAttributes":
				value[key] = redacted
			default:
				r.strip(field, trustEnv)
			}
		}
	}
}

func isOurs(program any) bool {
	path, _ := program.(string)
	return strings.HasPrefix(path, "/usr/bin/rbln-")
}

func stripAnnotations(field any) {
	annotations, _ := field.(map[string]any)
	delete(annotations, "kubectl.kubernetes.io/last-applied-configuration")
	for key := range annotations {
		if !slices.ContainsFunc(ownAnnotations, func(prefix string) bool { return strings.HasPrefix(key, prefix) }) {
			annotations[key] = redacted
		}
	}
}

func (r *redactor) stripValues(field any, trustEnv bool) {
	variables, _ := field.([]any)
	for _, item := range variables {
		variable, _ := item.(map[string]any)
		name, _ := variable["name"].(string)
		own := name != "OTLP_ENDPOINT" && (config.ManagesEnv(name) || slices.Contains(ownEnv, name))
		if value, set := variable["value"]; set && (!own || !trustEnv) {
			// A level such as "warning" is a word that logs and findings need.
			if !strings.HasSuffix(name, "LOG_LEVEL") {
				r.remember(value)
			}
			variable["value"] = redacted
		}
	}
}

func (r *redactor) remember(value any) {
	text, _ := value.(string)
	quoted := strconv.Quote(text) // as a structured log has it
	for _, form := range append(strings.Split(text, "\n"), quoted[1:len(quoted)-1]) {
		form = strings.TrimSpace(form)
		if len(form) >= minSecret {
			r.secrets[form] = true
		}
	}
}

// scrubber returns a function that strikes out credentials, and the values that strip has removed so far.
func (r *redactor) scrubber() func(string) string {
	var pairs []string
	// The longest comes first, or one that starts with another would keep its end.
	for _, secret := range slices.SortedFunc(maps.Keys(r.secrets), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		pairs = append(pairs, secret, redacted)
	}
	known := strings.NewReplacer(pairs...)
	return func(text string) string {
		text = known.Replace(text)
		if strings.ContainsAny(text, ":= ") {
			for _, credential := range credentials {
				text = credential.pattern.ReplaceAllString(text, credential.with)
			}
		}
		return text
	}
}

// scrubAll applies scrub to every string of decoded JSON.
func scrubAll(value any, scrub func(string) string) any {
	switch value := value.(type) {
	case string:
		return scrub(value)
	case []any:
		for i, item := range value {
			value[i] = scrubAll(item, scrub)
		}
	case map[string]any:
		for key, field := range value {
			value[key] = scrubAll(field, scrub)
		}
	}
	return value
}
