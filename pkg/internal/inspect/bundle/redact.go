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
	// minSecret is the length from which a value is treated as a secret. Without it, values such as "true" and "debug"
	// would be redacted from every log.
	minSecret = 6
)

// ownEnv lists the variables that the chart or the controller sets, apart from those that config.ManagesEnv knows.
var ownEnv = []string{
	"OPERATOR_NAMESPACE", "AGENT_IMAGE", "AGENT_IMAGE_PULL_POLICY", "AGENT_IMAGE_PULL_SECRETS", "DRIVER_IMAGE_CHECK",
	"DRIVER_ID", "DRIVER_VERSION", "RBLN_DRIVER_READY_DIR", "RBLN_DRIVER_READY_FILE", "BOOT_ID",
}

var ownAnnotations = []string{"rebellions.ai/", "resource.kubernetes.io/", "meta.helm.sh/"}

// credentials match the secrets that can be recognised by their form, in any text.
var credentials = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`://[^\s"]*@`), "://" + redacted + "@"},
	{regexp.MustCompile(`(://[^\s"?]*\?)[^\s"]+`), "${1}" + redacted},
	// This pattern matches a login before a host with no scheme. It does not match an image's tag@sha256:digest.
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
		command, _ := value["command"].([]any)
		if len(command) == 0 || !isOurs(command[0]) {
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

// stripValues redacts the values in a list of environment variables or HTTP headers.
func (r *redactor) stripValues(field any, trustEnv bool) {
	variables, _ := field.([]any)
	for _, item := range variables {
		variable, _ := item.(map[string]any)
		name, _ := variable["name"].(string)
		setByOperator := config.ManagesEnv(name) || slices.Contains(ownEnv, name)
		harmless := trustEnv && setByOperator && name != "OTLP_ENDPOINT"
		if value, set := variable["value"]; set && !harmless {
			// A level such as "warning" is a word that logs and findings need, so it is not redacted from them.
			if !strings.HasSuffix(name, "LOG_LEVEL") {
				r.remember(value)
			}
			variable["value"] = redacted
		}
	}
}

// remember records a removed value, so that the scrubber also redacts it from logs and messages.
func (r *redactor) remember(value any) {
	text, _ := value.(string)
	quoted := strconv.Quote(text) // A structured log has the value in this escaped form.
	for _, form := range append(strings.Split(text, "\n"), quoted[1:len(quoted)-1]) {
		form = strings.TrimSpace(form)
		if len(form) >= minSecret {
			r.secrets[form] = true
		}
	}
}

// scrubber returns a function that redacts credentials, and the values that strip has removed so far.
func (r *redactor) scrubber() func(string) string {
	var pairs []string
	// The longest secret comes first. Otherwise a secret that starts with a shorter secret would keep its end.
	longestFirst := func(a, b string) int { return cmp.Compare(len(b), len(a)) }
	for _, secret := range slices.SortedFunc(maps.Keys(r.secrets), longestFirst) {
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
