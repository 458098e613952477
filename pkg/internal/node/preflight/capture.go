package preflight

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/version"
)

// captureVersion changes only when an older simulator would misread a capture.
const captureVersion = 1

// capture is the file that the simulator replays.
type capture struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
	// Note is for whoever files the capture, to say where it is from.
	Note       string    `json:"note"`
	TakenBy    string    `json:"takenBy"`
	OS         string    `json:"os"`
	DriverRoot string    `json:"driverRoot"`
	Sysfs      sysfs     `json:"sysfs"`
	Commands   []command `json:"commands"`
}

// WriteCapture writes the node's sysfs values and the output of rbln-smi, with serials, UUIDs and the
// names of the host and its processes replaced. It has no pod's name.
func (s *Survey) WriteCapture(w io.Writer) error {
	id, release := s.config.Root.OS()
	driver, _ := s.config.Root.Driver() // a node for virtual machines may have one that the inventory ignores
	c := capture{
		Kind: "rbln-node-capture", Version: captureVersion, TakenBy: version.Version, OS: strings.TrimSpace(id + " " + release),
		DriverRoot: driver.Root, Commands: slices.Clone(s.commands),
	}
	d := s.newDisguise()
	c.Sysfs = sysfs{Functions: d.directories(s.sysfs.Functions), Entries: d.directories(s.sysfs.Entries), Driver: d.directories(s.sysfs.Driver), Nodes: s.sysfs.Nodes}
	for i := range c.Commands {
		run := &c.Commands[i]
		run.Stdout, run.Stderr, run.Error = d.text(run.Stdout), d.message(run.Stderr), d.message(run.Error)
		// A host may be named like a key of the JSON, which must stay as it is.
		if !json.Valid([]byte(run.Stdout)) {
			run.Stdout = d.words(run.Stdout)
		}
	}
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", " ")
	return encoder.Encode(c)
}

const (
	// fieldPattern goes by the text, so that it also finds the fields of output that was cut short.
	fieldPattern = `"(sid|uuid|process|\w*serial\w*|\w*host\w*)"(\s*:\s*)(?:"((?:[^"\\]|\\.)*)|([0-9]+))`
	uuidPattern  = `[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}`
	// dialectPattern finds the words of the help text that tell the dialect, which stay whatever the host's name.
	dialectPattern = `(?i:pci\s+address|attach\s+npu\s+ids)`
	// minIdentifier is the length from which an identifier is looked for outside its field. A shorter one would match other numbers.
	minIdentifier = 6
)

var (
	field           = regexp.MustCompile(`(?i)` + fieldPattern)
	dialectWords    = regexp.MustCompile(dialectPattern)
	identifierFiles = []string{"serial_id", "unique_id"}
)

// disguise replaces what identifies a machine, with the same stand-in at each place.
type disguise struct {
	identifiers, names map[string]string
	// anywhere finds fields and identifiers, and named the names of the host and its processes.
	anywhere, named *regexp.Regexp
}

func (s *Survey) newDisguise() *disguise {
	d := &disguise{identifiers: map[string]string{}, names: map[string]string{}}
	var known []string
	learn := func(identifier string) {
		if d.identifier(identifier) != identifier && len(essence(identifier)) >= minIdentifier {
			known = append(known, identifier, essence(identifier))
		}
	}
	for _, file := range []string{"/proc/sys/kernel/hostname", "/etc/hostname"} {
		name, _ := s.config.Root.Text(file) // either may be missing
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
	d.anywhere = regexp.MustCompile(`(?i)` + strings.Join(append([]string{fieldPattern, uuidPattern}, literals(known)...), "|"))
	if len(d.names) > 0 {
		d.named = regexp.MustCompile(dialectPattern + "|" + strings.Join(literals(slices.Collect(maps.Keys(d.names))), "|"))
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

// essence is what two spellings of one identifier have in common.
func essence(identifier string) string {
	return strings.TrimLeft(strings.ReplaceAll(strings.TrimPrefix(strings.ToLower(identifier), "0x"), "-", ""), "0")
}

// identifier keeps the length, the dashes and the leading zeros. One that identifies nothing stays.
func (d *disguise) identifier(original string) string {
	key := essence(original)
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

func (d *disguise) name(kind, original string) string {
	if original != "" && d.names[original] == "" {
		d.names[original] = fmt.Sprintf("%s-%d", kind, len(d.names)+1)
	}
	return d.names[original]
}

func (d *disguise) text(text string) string {
	return d.anywhere.ReplaceAllStringFunc(text, func(found string) string {
		match := field.FindStringSubmatch(found)
		if match == nil {
			return d.identifier(found)
		}
		value := match[3] + match[4]
		if kind := nameKind(match[1]); kind != "" && match[4] == "" {
			return strings.TrimSuffix(found, value) + d.name(kind, value)
		}
		return strings.TrimSuffix(found, value) + d.identifier(value)
	})
}

func (d *disguise) words(text string) string {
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

func (d *disguise) message(text string) string { return d.words(d.text(text)) }

func (d *disguise) directories(dirs []directory) []directory {
	dirs = slices.Clone(dirs)
	for i := range dirs {
		files := maps.Clone(dirs[i].Files)
		for _, name := range slices.Sorted(maps.Keys(files)) {
			switch {
			case slices.Contains(identifierFiles, name):
				files[name] = d.identifier(files[name])
			case name == "ctx_info" || name == "topology": // their formats are not known
				files[name] = d.message(files[name])
			default:
				files[name] = d.text(files[name])
			}
		}
		dirs[i].Files = files
	}
	return dirs
}
