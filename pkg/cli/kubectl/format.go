package kubectl

import (
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

// format is the value of --output. Empty means the usual text.
type format string

func addFormatFlag(command *cobra.Command) *format {
	value := new(format)
	command.Flags().VarP(value, "output", "o", "Output format: json, yaml or wide")
	complete := cobra.FixedCompletions([]string{"json", "yaml", "wide"}, cobra.ShellCompDirectiveNoFileComp)
	cobra.CheckErr(command.RegisterFlagCompletionFunc("output", complete))
	return value
}

func (f *format) String() string { return string(*f) }
func (f *format) Type() string   { return "string" }

func (f *format) Set(text string) error {
	*f = format(strings.ToLower(strings.TrimSpace(text)))
	if !slices.Contains([]format{"", "json", "yaml", "wide"}, *f) {
		return errors.New("use json, yaml or wide")
	}
	return nil
}

func (f *format) wide() bool       { return *f == "wide" }
func (f *format) structured() bool { return *f == "json" || *f == "yaml" }

// print writes value as JSON or YAML if the format asks for that, and otherwise writes what text returns.
func (f *format) print(out io.Writer, value any, text func() string) (err error) {
	var encoded []byte
	switch *f {
	case "json":
		encoded, err = json.MarshalIndent(value, "", "    ")
		encoded = append(encoded, '\n')
	case "yaml":
		encoded, err = yaml.Marshal(value)
	default:
		encoded = []byte(text())
	}
	if err == nil {
		_, err = out.Write(encoded)
	}
	return err
}
