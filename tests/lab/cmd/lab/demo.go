package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"

	"rbln-npu-operator/tests/lab"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	operatorNamespace = "rbln-system"
	chartDir          = "./chart"
	demoManifests     = "demo/*.yaml"
	plugin            = "bin/kubectl-rbln"
	demoTimeout       = 3 * time.Minute
)

// demo is what `lab demo` installs and runs.
type demo struct {
	archive   string
	image     name.Tag
	manifests []string
	cluster   *lab.Cluster
}

func demoCommand(clusterName *string) *cobra.Command {
	cmd := &cobra.Command{Use: "demo", Short: "Start a new cluster, install the chart and run " + demoManifests, Args: cobra.NoArgs}
	archive := cmd.Flags().String("image-tar", "dist/image.tar", "the operator's image, as `make image` writes it")
	image := cmd.Flags().String("image", "", "that image's name, as REGISTRY/REPOSITORY:TAG")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		d, err := newDemo(*archive, *image)
		if err != nil {
			return err
		}
		if err := d.start(cmd.Context(), *clusterName); err != nil {
			return err
		}
		down := "make demo-down"
		if *clusterName != lab.DefaultName {
			down = lab.CommandLine(*clusterName, "down")
		}
		if err = d.install(cmd.Context()); err == nil {
			err = d.run(cmd.Context())
		}
		printHowToUse(d.cluster, down) // After a failure too, to find its cause.
		if err != nil {
			return err
		}
		if err := d.status(cmd.Context()); err != nil {
			return err
		}
		fmt.Printf("\nNow break a chip, and run that command again:\n\n  %s\n  %s\n",
			lab.CommandLine(*clusterName, "fault node1 rbln0"), lab.CommandLine(*clusterName, "heal node1"))
		return nil
	}
	return cmd
}

// newDemo checks what it can before the slow steps.
func newDemo(archive, image string) (*demo, error) {
	if err := lab.Check(); err != nil {
		return nil, err
	}
	tag, err := name.NewTag(image, name.StrictValidation)
	if err != nil {
		return nil, fmt.Errorf("--image %q must be REGISTRY/REPOSITORY:TAG: %w", image, err)
	}
	if _, err := os.Stat(archive); err != nil {
		return nil, fmt.Errorf("%w: `make image` writes it", err)
	}
	manifests, _ := filepath.Glob(demoManifests)
	if len(manifests) == 0 {
		return nil, errors.New("there is no " + demoManifests + ": run this at the top of the repository")
	}
	return &demo{archive: archive, image: tag, manifests: manifests}, nil
}

func (d *demo) start(ctx context.Context, clusterName string) error {
	nodes, err := nodesWith("ca25", "cr13")
	if err != nil {
		return err
	}
	if _, err := tools.Helm(ctx); err != nil {
		return err
	}
	if _, err := lab.Open(clusterName); err == nil {
		fmt.Printf("Replacing the running cluster %q\n", clusterName)
	}
	if err := lab.Down(clusterName); err != nil {
		return err
	}
	d.cluster, err = lab.Up(ctx, lab.Config{Name: clusterName, Nodes: nodes, Progress: os.Stdout})
	return err
}

func (d *demo) install(ctx context.Context) error {
	fmt.Println("Importing", d.image)
	if err := d.cluster.ImportImage(ctx, d.archive); err != nil {
		return err
	}
	// The library calls Docker Hub by another name than containerd does.
	registry := strings.Replace(d.image.RegistryStr(), name.DefaultRegistry, "docker.io", 1)
	args := []string{
		"install", "rbln-npu-operator", chartDir, "-n", operatorNamespace, "--create-namespace",
		"--set-string", "operator.image.registry=" + registry,
		"--set-string", "operator.image.repository=" + d.image.RepositoryStr(),
		"--set-string", "operator.image.tag=" + d.image.TagStr(),
	}
	fmt.Println("\n$ helm", strings.Join(args, " "))
	if _, err := d.cluster.Helm(ctx, args...); err != nil {
		return err
	}
	return d.await(ctx, "every node to publish its NPUs", func(ctx context.Context) (bool, error) {
		list, err := d.cluster.Client().ResourceV1().ResourceSlices().List(ctx, metav1.ListOptions{})
		if err != nil {
			return false, err
		}
		publishing := map[string]bool{}
		for _, slice := range list.Items {
			if slice.Spec.NodeName != nil && len(slice.Spec.Devices) > 0 {
				publishing[*slice.Spec.NodeName] = true
			}
		}
		return len(publishing) == len(d.cluster.Nodes()), nil
	})
}

func (d *demo) run(ctx context.Context) error {
	for _, manifest := range d.manifests {
		if err := d.kubectl(ctx, "apply", "-f", manifest); err != nil {
			return err
		}
	}
	var pods []corev1.Pod
	err := d.await(ctx, "the pods to start", func(ctx context.Context) (bool, error) {
		list, err := d.cluster.Client().CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "metadata.namespace!=" + operatorNamespace})
		if err != nil {
			return false, err
		}
		pods = list.Items
		return len(pods) > 0 && !slices.ContainsFunc(pods, notStarted), nil
	})
	if err != nil {
		return err
	}
	for _, pod := range pods {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if err := d.printLog(ctx, pod, container.Name); err != nil {
				return err
			}
		}
	}
	return nil
}

// status builds the plugin where `make plugin` does, and has it draw the chips.
func (d *demo) status(ctx context.Context) error {
	if err := tools.BuildOwn(ctx, filepath.Dir(plugin), "rbln-npu-operator/cmd/kubectl-rbln"); err != nil {
		return fmt.Errorf("build the kubectl plugin: %w", err)
	}
	fmt.Printf("With %s on your PATH:\n\n$ kubectl rbln status\n", plugin)
	command := d.cluster.Command(ctx, plugin, "status")
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	return command.Run()
}

func notStarted(pod corev1.Pod) bool {
	return pod.Status.Phase != corev1.PodRunning && pod.Status.Phase != corev1.PodSucceeded
}

func (d *demo) printLog(ctx context.Context, pod corev1.Pod, container string) error {
	fmt.Printf("\nPod %s/%s on %s, container %s:\n", pod.Namespace, pod.Name, pod.Spec.NodeName, container)
	var log string
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, lab.Timeout(demoTimeout), true, func(ctx context.Context) (_ bool, err error) {
		log, err = d.cluster.Logs(ctx, pod.Namespace, pod.Name, container)
		return log != "", err
	})
	if err != nil {
		return fmt.Errorf("wait for the container's report: %w", err)
	}
	for line := range strings.Lines(log) {
		fmt.Print("  ", line)
	}
	return nil
}

func (d *demo) kubectl(ctx context.Context, args ...string) error {
	fmt.Println("\n$ kubectl", strings.Join(args, " "))
	out, err := d.cluster.Kubectl(ctx, args...)
	fmt.Print(out)
	return err
}

// await shows the pods and warnings if it waits in vain.
func (d *demo) await(ctx context.Context, what string, done wait.ConditionWithContextFunc) error {
	fmt.Println("\nWaiting for", what)
	err := wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, lab.Timeout(demoTimeout), true, done)
	if err == nil || ctx.Err() != nil {
		return err
	}
	return errors.Join(fmt.Errorf("wait for %s: %w", what, err),
		d.kubectl(ctx, "get", "pods", "--all-namespaces"),
		d.kubectl(ctx, "get", "events", "--all-namespaces", "--field-selector=type=Warning"))
}
