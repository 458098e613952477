// Command values makes the chart's schema, the data that its templates read and the values
// reference from chart/values.yaml.
package main

//go:generate go run . ../..

import (
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"

	"go.yaml.in/yaml/v3"
)

// key is one key of values.yaml, with what its comment says.
type key struct {
	name, path, description string
	// kind is the @type, and unused the reason after @unused.
	kind, unused string
	node         *yaml.Node
	children     []key
}

// generated is what templates need and Helm does not give them.
type generated struct {
	Defaults json.RawMessage   `json:"defaults"`
	Unused   map[string]string `json:"unused"`
}

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: values REPOSITORY")
	}
	if err := run(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(root string) error {
	source, err := os.ReadFile(filepath.Join(root, "chart/values.yaml"))
	if err != nil {
		return err
	}
	var document yaml.Node
	if err := yaml.Unmarshal(source, &document); err != nil {
		return fmt.Errorf("read values.yaml: %w", err)
	}
	top := key{node: document.Content[0], children: keysOf(document.Content[0], "")}
	rules, err := rootSchema(top)
	if err != nil {
		return err
	}
	data := generated{Defaults: json.RawMessage(top.defaultJSON()), Unused: map[string]string{}}
	top.walk(func(k key) bool {
		if k.unused != "" {
			data.Unused[k.path] = k.unused
		}
		return true
	})
	schemaJSON, schemaErr := json.MarshalIndent(rules, "", "  ")
	dataJSON, dataErr := json.MarshalIndent(data, "", "  ")
	if err := errors.Join(schemaErr, dataErr); err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(filepath.Join(root, "chart/values.schema.json"), append(schemaJSON, '\n'), 0o644),
		os.WriteFile(filepath.Join(root, "chart/generated.json"), append(dataJSON, '\n'), 0o644),
		os.WriteFile(filepath.Join(root, "docs/reference/values.md"), []byte(reference(top)), 0o644),
	)
}

func keysOf(node *yaml.Node, prefix string) []key {
	if node.Kind != yaml.MappingNode {
		return nil
	}
	var keys []key
	for i := 0; i < len(node.Content); i += 2 {
		name := node.Content[i]
		k := key{name: name.Value, path: prefix + name.Value, node: node.Content[i+1]}
		for line := range strings.Lines(name.HeadComment) {
			line = strings.Trim(line, "# \n")
			if kind, ok := strings.CutPrefix(line, "@type "); ok {
				k.kind = kind
			} else if why, ok := strings.CutPrefix(line, "@unused "); ok {
				k.unused = why
			} else {
				k.description = strings.TrimSpace(k.description + " " + line)
			}
		}
		k.children = keysOf(k.node, k.path+".")
		keys = append(keys, k)
	}
	return keys
}

// walk visits the keys below k, and goes into those for which visit returns true.
func (k key) walk(visit func(key) bool) {
	for _, child := range k.children {
		if visit(child) {
			child.walk(visit)
		}
	}
}

func (k key) defaultJSON() string {
	var value any
	if err := k.node.Decode(&value); err != nil {
		log.Fatalf("%s: %v", k.path, err)
	}
	text, err := json.Marshal(value)
	if err != nil {
		log.Fatalf("%s: %v", k.path, err)
	}
	return string(text)
}

const introduction = `# Helm values

<!-- Made by "make generate" from chart/values.yaml. -->

The chart takes the values of the vendor's charts 0.5 to 0.7, and a few more. [The reference](reference.md#the-agents-pod) says how
the components' settings merge into the one agent.

- A misspelt key or a wrong type stops the install, and the message names the key.
- An empty value means the default. An explicit ` + "`0`, `false` or `[]`" + ` is kept.
- Put a tag, label or variable that looks like a number in quotes. YAML reads 3.10 as 3.1, so the chart refuses it bare.
`

func reference(top key) string {
	var used, unused strings.Builder
	cell := strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`).Replace
	top.walk(func(k key) bool {
		block := len(k.children) > 0 && byName[k.name] == ""
		switch {
		case k.unused != "":
			fmt.Fprintf(&unused, "| `%s` | %s |\n", k.path, cell(strings.ToUpper(k.unused[:1])+k.unused[1:]))
			return false
		case block && k.name == k.path:
			fmt.Fprintf(&used, "\n## %s\n\n", k.name)
			if k.description != "" {
				fmt.Fprintf(&used, "%s\n\n", cell(k.description))
			}
			used.WriteString("| Key | Default | Meaning |\n|---|---|---|\n")
		case len(k.children) == 0 || k.description != "" && !block:
			fmt.Fprintf(&used, "| `%s` | `%s` | %s |\n", k.path, k.defaultJSON(), cell(k.description))
			return false
		}
		return true
	})
	// A block whose keys are all unused would leave a table without rows.
	var sections []string
	for section := range strings.SplitSeq(used.String(), "\n## ") {
		if strings.Contains(section, "| `") {
			sections = append(sections, section)
		}
	}
	return introduction + "\n| Key | Default | Meaning |\n|---|---|---|\n" + strings.Join(sections, "\n## ") +
		"\n## Accepted without effect\n\nThese and the keys below them are checked and change nothing. The chart's notes and the policy's condition\n" +
		"`SettingsInEffect` list those that you set to anything but `false`.\n\n| Key | Why |\n|---|---|\n" + unused.String()
}
