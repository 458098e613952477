package lab

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/remotecommand"

	"rbln-npu-operator/tests/lab/tools"
)

// KubectlCommand returns a kubectl command for the cluster, to be given input or run
// in some other way than Kubectl does.
func (c *Cluster) KubectlCommand(ctx context.Context, args ...string) *exec.Cmd {
	return c.command(ctx, c.programs.kubernetes("kubectl"), args)
}

// HelmCommand is the same for Helm, which it fetches if need be.
func (c *Cluster) HelmCommand(ctx context.Context, args ...string) (*exec.Cmd, error) {
	helm, err := tools.Helm(ctx)
	if err != nil {
		return nil, err
	}
	return c.command(ctx, helm, args), nil
}

// Command is the same for any program on this machine that reads KUBECONFIG.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return c.command(ctx, program, args)
}

func (c *Cluster) command(ctx context.Context, program string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	// The user's settings could point it at a real cluster, and caches in their home would outlive this one.
	cmd.Env = append(slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "HELM_") }),
		"KUBECONFIG="+c.Kubeconfig(), "HOME="+c.path("home"))
	return cmd
}

// Kubectl runs kubectl and returns its standard output. An error holds its standard error.
func (c *Cluster) Kubectl(ctx context.Context, args ...string) (string, error) {
	return output(c.KubectlCommand(ctx, args...))
}

// Helm runs helm and returns its standard output. An error holds its standard error.
func (c *Cluster) Helm(ctx context.Context, args ...string) (string, error) {
	cmd, err := c.HelmCommand(ctx, args...)
	if err != nil {
		return "", err
	}
	return output(cmd)
}

// Apply runs kubectl apply on YAML text.
func (c *Cluster) Apply(ctx context.Context, namespace, manifest string) error {
	cmd := c.KubectlCommand(ctx, "apply", "--namespace="+namespace, "--filename=-")
	cmd.Stdin = strings.NewReader(manifest)
	_, err := output(cmd)
	return err
}

// Exec runs a command in a container and returns its standard output. The container's
// name may be empty for a pod's first.
func (c *Cluster) Exec(ctx context.Context, namespace, pod, container string, command ...string) (string, error) {
	if container == "" {
		found, err := c.client.CoreV1().Pods(namespace).Get(ctx, pod, metav1.GetOptions{})
		if err != nil {
			return "", err
		}
		container = found.Spec.Containers[0].Name
	}
	// The tests do this about a thousand times, and each start of kubectl would cost more than the command.
	request := c.client.CoreV1().RESTClient().Post().Namespace(namespace).Resource("pods").Name(pod).SubResource("exec").
		VersionedParams(&corev1.PodExecOptions{Container: container, Command: command, Stdout: true, Stderr: true}, scheme.ParameterCodec)
	executor, err := remotecommand.NewSPDYExecutor(c.rest, http.MethodPost, request.URL())
	if err != nil {
		return "", err
	}
	return capture(command, func(stdout, stderr io.Writer) error {
		return executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: stdout, Stderr: stderr})
	})
}

// Logs returns a container's log. Its name may be empty if the pod has only one.
func (c *Cluster) Logs(ctx context.Context, namespace, pod, container string) (string, error) {
	result := c.client.CoreV1().Pods(namespace).GetLogs(pod, &corev1.PodLogOptions{Container: container}).Do(ctx)
	if err := result.Error(); err != nil { // Unlike Raw's, this error has the server's reason.
		return "", fmt.Errorf("read the log of pod %s/%s: %w", namespace, pod, err)
	}
	log, err := result.Raw()
	return string(log), err
}

func output(cmd *exec.Cmd) (string, error) {
	return capture(cmd.Args, func(stdout, stderr io.Writer) error {
		cmd.Stdout, cmd.Stderr = stdout, stderr
		return cmd.Run()
	})
}

func capture(command []string, run func(stdout, stderr io.Writer) error) (string, error) {
	var stdout, stderr strings.Builder
	err := run(&stdout, &stderr)
	if err != nil && len(command) > 0 {
		err = fmt.Errorf("%s %s: %w: %s", filepath.Base(command[0]), strings.Join(command[1:], " "), err, strings.TrimSpace(stderr.String()))
	}
	return stdout.String(), err
}
