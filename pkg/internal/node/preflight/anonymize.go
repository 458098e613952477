package preflight

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
)

const (
	// fieldPattern goes by the text, so that it also finds the fields of output that was cut short.
	fieldPattern = `"(sid|uuid|process|\w*serial\w*|\w*host\w*)"(\s*:\s*)(?:"((?:[^"\\]|\\.)*)|([0-9]+))`
	uuidPattern  = `[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`
	// dialectPattern finds the words of the help text that tell the dialect, which stay whatever the host's name.
	dialectPattern = `(?i:pci\s+address|attach\s+npu\s+ids)`
	// minIdentifier is the length from which an identifier is also replaced outside its field. A shorter identifier
	// would match unrelated numbers.
	minIdentifier = 6
)

var (
	field           = regexp.MustCompile(`(?i)` + fieldPattern)
	dialectWords    = regexp.MustCompile(dialectPattern)
	identifierFiles = []string{"serial_id", "unique_id"}
)

// anonymizer replaces what identifies a machine. A value gets the same replacement wherever it appears.
type anonymizer struct {
	identifiers, names map[string]string
	// anywhere finds fields and identifiers, and named the names of the host and its processes.
	anywhere, named *regexp.Regexp
}

func (s *NodeInfo) newAnonymizer() *anonymizer {
	d := &anonymizer{identifiers: map[string]string{}, names: map[string]string{}}
	var known []string
	learn := func(identifier string) {
		if d.identifier(identifier) != identifier && len(normalize(identifier)) >= minIdentifier {
			known = append(known, identifier, normalize(identifier))
		}
	}
	for _, file := range []string{"/proc/sys/kernel/hostname", "/etc/hostname"} {
		// Either file may be missing, which gives an empty name.
		name, _ := s.config.Root.Text(file)
		short, _, _ := strings.Cut(name, ".")
		d.name("host", name)
		d.name("host", short)
	}
	for _, entry := range s.sysfs.Entries {
		for _, name := range identifierFiles {
			learn(entry.Files[name])
		}
	}
	for _, run := range s.commands {
		for _, match := range field.FindAllStringSubmatch(run.Stdout+"\n"+run.Error, -1) {
			if kind := nameKind(match[1]); kind != "" {
				d.name(kind, match[3])
			} else {
				learn(match[3] + match[4])
			}
		}
	}
	patterns := append([]string{fieldPattern, uuidPattern}, literals(known)...)
	d.anywhere = regexp.MustCompile(`(?i)` + strings.Join(patterns, "|"))
	if len(d.names) > 0 {
		names := literals(slices.Collect(maps.Keys(d.names)))
		d.named = regexp.MustCompile(dialectPattern + "|" + strings.Join(names, "|"))
	}
	return d
}

// literals returns patterns for the texts, with the longest first so that none is replaced in part.
func literals(texts []string) (patterns []string) {
	slices.SortFunc(texts, func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) })
	for _, text := range slices.Compact(texts) {
		patterns = append(patterns, regexp.QuoteMeta(strings.ToValidUTF8(text, "\uFFFD")))
	}
	return patterns
}

func nameKind(key string) string {
	for _, kind := range []string{"process", "host"} {
		if strings.Contains(strings.ToLower(key), kind) {
			return kind
		}
	}
	return ""
}

// normalize drops the case, prefix, dashes and leading zeros in which two spellings of an identifier may differ.
func normalize(identifier string) string {
	return strings.TrimLeft(strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(identifier), "0x"), "-", ""), "0")
}

// identifier returns the replacement for a serial or UUID, with the same length, dashes and leading zeros. A value
// that identifies nothing, such as N/A, is returned as it is.
func (d *anonymizer) identifier(original string) string {
	key := normalize(original)
	if key == "" || key == "n/a" || key == "unknown" {
		return original
	}
	if d.identifiers[key] == "" {
		d.identifiers[key] = fmt.Sprintf("9%0*d", len(key)-1, len(d.identifiers)+1)
	}
	digits, out := d.identifiers[key], []byte(original)
	if len(digits) > len(key) {
		return digits
	}
	for i := len(out) - 1; i >= 0 && digits != ""; i-- {
		if out[i] != '-' {
			out[i], digits = digits[len(digits)-1], digits[:len(digits)-1]
		}
	}
	return string(out)
}

func (d *anonymizer) name(kind, original string) string {
	if original != "" && d.names[original] == "" {
		d.names[original] = fmt.Sprintf("%s-%d", kind, len(d.names)+1)
	}
	return d.names[original]
}

func (d *anonymizer) text(text string) string {
	return d.anywhere.ReplaceAllStringFunc(text, func(found string) string {
		match := field.FindStringSubmatch(found)
		if match == nil {
			return d.identifier(found)
		}
		value := match[3] + match[4]
		kind := nameKind(match[1])
		if kind != "" && match[4] == "" {
			return strings.TrimSuffix(found, value) + d.name(kind, value)
		}
		return strings.TrimSuffix(found, value) + d.identifier(value)
	})
}

func (d *anonymizer) words(text string) string {
	if d.named == nil {
		return text
	}
	return d.named.ReplaceAllStringFunc(text, func(found string) string {
		if dialectWords.MatchString(found) {
			return found
		}
		return cmp.Or(d.names[found], "name")
	})
}

func (d *anonymizer) message(text string) string { return d.words(d.text(text)) }

func (d *anonymizer) directories(dirs []directory) []directory {
	dirs = slices.Clone(dirs)
	for i := range dirs {
		files := maps.Clone(dirs[i].Files)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			switch {
			case slices.Contains(identifierFiles, name):
				files[name] = d.identifier(files[name])
			case name == "ctx_info" || name == "topology":
				// The formats of these files are not known, so they may have names anywhere.
				files[name] = d.message(files[name])
			default:
				files[name] = d.text(files[name])
			}
		}
		dirs[i].Files = files
	}
	return dirs
}
