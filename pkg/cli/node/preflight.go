package node

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"rbln-npu-operator/pkg/internal/node/agent"
	"rbln-npu-operator/pkg/internal/node/host"
	"rbln-npu-operator/pkg/internal/node/preflight"
)

var errNotServable = errors.New("this node cannot be served as it is")

type preflightOptions struct {
	preflight.Config
	root, output, capture, exercise string
}

func newPreflightCommand() *cobra.Command {
	d := agent.Defaults()
	o := preflightOptions{Config: preflight.Config{StateDir: d.StateDir, RunDir: d.RunDir, CDIDir: d.CDIDir, ValidationsDir: d.ValidationsDir}}
	command := &cobra.Command{
		Use:   "preflight",
		Short: "Say what the agent would find, publish and change on this node",
		Long: "Says what the agent would find, publish and change on this node. It needs root and no cluster,\n" +
			"and changes nothing without --exercise. The exit status is 1 if the node could not be served.",
		Args: cobra.NoArgs,
		// Unlike the other commands it takes no flag from the environment: a stray EXERCISE must not touch a device.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE:             func(command *cobra.Command, _ []string) error { return o.run(command) },
	}
	flags := command.Flags()
	flags.StringVar(&o.root, "host-root", "/", "where the host's root is mounted")
	flags.StringVarP(&o.output, "output", "o", "text", "text or json")
	flags.StringVar(&o.capture, "capture", "", "save the node for the simulator in this `file`, with serials replaced; - prints it in place of the report")
	flags.StringVar(&o.exercise, "exercise", "", "make and destroy one RSD group of this idle `device`: its name, PCI address or rblnN")
	flags.StringVar(&o.DriverName, "driver-name", d.DriverName, "name of the DRA driver")
	flags.StringVar(&o.PodResourcesDir, "kubelet-pod-resources-directory-path", d.PodResourcesDir, "the directory of the kubelet's PodResources socket")
	flags.StringVar(&o.RuntimeSocket, "rbln-ctk-daemon-socket", "", "host path of containerd's socket, if it is not found")
	return command
}

func (o preflightOptions) run(command *cobra.Command) error {
	o.output = strings.ToLower(strings.TrimSpace(o.output))
	switch changed := command.Flags().Changed; {
	case o.output != "text" && o.output != "json":
		return fmt.Errorf("--output is %q: it must be text or json", o.output)
	case changed("capture") && o.capture == "":
		return errors.New("--capture needs a file, or - for the standard output")
	case changed("exercise") && o.exercise == "":
		return errors.New("--exercise needs a device: its name, PCI address or rblnN")
	case o.capture == "-" && o.exercise != "":
		return errors.New("--capture - leaves no room for the report of --exercise: run them one after the other")
	}
	root, err := filepath.Abs(o.root)
	if err != nil {
		return err
	}
	o.Root = host.Root(root)
	slog.SetDefault(slog.New(slog.DiscardHandler)) // the report has the warnings, and a pod's log must stay one document
	// A lost SSH session must not leave a group behind.
	ctx, stop := signal.NotifyContext(command.Context(), syscall.SIGHUP, syscall.SIGQUIT)
	defer stop()

	survey, err := preflight.Inspect(ctx, o.Config)
	if err != nil {
		return err
	}
	if o.capture != "" {
		if err := o.save(survey, command.OutOrStdout()); err != nil {
			return fmt.Errorf("save the capture: %w", err)
		}
	}
	var failure error
	if o.exercise != "" {
		failure = survey.Exercise(ctx, o.exercise, command.ErrOrStderr())
	}
	report := survey.Report()
	switch {
	case o.capture == "-":
	case o.output == "json":
		encoder := json.NewEncoder(command.OutOrStdout())
		encoder.SetIndent("", "  ")
		err = encoder.Encode(report)
	default:
		err = report.Print(command.OutOrStdout())
	}
	if err = errors.Join(failure, err); err == nil && !report.Servable {
		command.SilenceErrors = true // the report has said why
		return errNotServable
	}
	return err
}

func (o preflightOptions) save(survey *preflight.NodeInfo, stdout io.Writer) error {
	if o.capture == "-" {
		return survey.WriteCapture(stdout)
	}
	var capture bytes.Buffer
	if err := survey.WriteCapture(&capture); err != nil {
		return err
	}
	return os.WriteFile(o.capture, capture.Bytes(), 0o644)
}
