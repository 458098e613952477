package bundle

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo"
	"rbln-npu-operator/pkg/internal/inspect/clusterinfo/clusterinfotest"
	"rbln-npu-operator/pkg/internal/inspect/doctor"
)

func unpacked(t *testing.T, c *clusterinfotest.Cluster, log func(pod string) (string, error)) map[string]string {
	t.Helper()
	source := Source{Reader: c.Reader(), Logs: func(_ context.Context, pod *corev1.Pod, _ *corev1.PodLogOptions) (io.ReadCloser, error) {
		text, err := log(pod.Name)
		return io.NopCloser(strings.NewReader(text)), err
	}}
	source.Install = clusterinfo.Read(t.Context(), source.Reader)
	source.Report = doctor.Examine(source.Install, "dev", time.Now())
	var packed bytes.Buffer
	if err := source.Write(t.Context(), &packed); err != nil {
		t.Fatal(err)
	}
	plain, err := gzip.NewReader(&packed)
	if err != nil {
		t.Fatal(err)
	}
	files := map[string]string{}
	for archive := tar.NewReader(plain); ; {
		header, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		data, readErr := io.ReadAll(archive)
		if err := errors.Join(err, readErr); err != nil {
			t.Fatal(err)
		}
		files[strings.TrimPrefix(header.Name, "rbln-bundle/")] = string(data)
	}
}

func TestPlantedSecretsStayOut(t *testing.T) {
	c := clusterinfotest.New()
	n := c.AddNode("n", v1alpha1.APIDRA, 4)
	env := []corev1.EnvVar{{Name: "LICENSE", Value: `PLANTED"env`}, {Name: "OTLP_ENDPOINT", Value: "https://collector/PLANTED-path"}}
	annotations := map[string]string{"kubectl.kubernetes.io/last-applied-configuration": "PLANTED-applied", "vault/key": "PLANTED-annotation", "rebellions.ai/driver-id": "kept-id"}
	c.Policy.Annotations, c.Policy.Spec.PodDefaults.Annotations, c.Policy.Spec.Agent.Env = annotations, annotations, env
	c.Policy.Spec.DevicePlugin.OTLPEndpoint = env[1].Value
	c.Agents.Spec.Template.Spec.Containers[0].Env = env
	n.KubeNode.Annotations = annotations
	n.KubeNode.Status.Images = []corev1.ContainerImage{{Names: []string{"PLANTED-image"}}}
	n.Agent.Status.ContainerStatuses[0].RestartCount = 1
	n.Agent.Spec.Containers = []corev1.Container{
		{Command: []string{"/usr/bin/rbln-node"}, Image: "npu:v1@sha256:12ab34", Env: append(env, corev1.EnvVar{Name: "CDI_ROOT", Value: "/var/run/cdi"})},
		{Name: "injected", Args: []string{"--key", "PLANTED-argument"}},
	}
	n.Break(0, "see https://me:PLANTED/x@y@example.com/ or http://example.com/?sig=PLANTED")

	opaque := resourcev1.DeviceConfiguration{Opaque: &resourcev1.OpaqueDeviceConfiguration{Parameters: runtime.RawExtension{Raw: []byte(`{"a":"PLANTED-opaque"}`)}}}
	c.Class.Spec.Config = []resourcev1.DeviceClassConfiguration{{DeviceConfiguration: opaque}}
	claim := c.AddClaim("train", "n", 1)
	claim.Spec.Devices.Config = []resourcev1.DeviceClaimConfiguration{{DeviceConfiguration: opaque}}
	claim.Status.Allocation.Devices.Config = []resourcev1.DeviceAllocationConfiguration{{DeviceConfiguration: opaque}}
	claim.Status.Devices = []resourcev1.AllocatedDeviceStatus{{Data: &opaque.Opaque.Parameters}}
	named := func(name string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: clusterinfotest.Namespace, Name: name}
	}
	c.Others = append(c.Others,
		&resourcev1.ResourceClaimTemplate{ObjectMeta: named("t"), Spec: resourcev1.ResourceClaimTemplateSpec{ObjectMeta: metav1.ObjectMeta{Annotations: annotations}, Spec: claim.Spec}},
		&v1alpha1.RBLNDriver{ObjectMeta: metav1.ObjectMeta{Name: "d"}, Spec: v1alpha1.RBLNDriverSpec{
			Registry: "me:PLANTED@registry.example.com", Annotations: annotations, Env: []corev1.EnvVar{{Name: "DRIVER_ID", Value: "PLANTED-own-name"}},
		}},
		&corev1.Secret{ObjectMeta: named("PLANTED-secret")}, &corev1.ConfigMap{ObjectMeta: named("PLANTED-map")}, &corev1.Pod{ObjectMeta: named("PLANTED-pod")},
		&corev1.Event{ObjectMeta: named("ours"), InvolvedObject: corev1.ObjectReference{Namespace: clusterinfotest.Namespace, Name: n.Agent.Name}, Message: "pull me:PLANTED@registry:5000 failed"},
		&corev1.Event{ObjectMeta: named("node"), InvolvedObject: corev1.ObjectReference{Kind: "Node", Name: "n"}, Message: "rebooted"},
		&corev1.Event{ObjectMeta: named("other"), InvolvedObject: corev1.ObjectReference{Namespace: clusterinfotest.Namespace, Name: "db"}, Message: "PLANTED-event"},
	)
	files := unpacked(t, c, func(string) (string, error) {
		return "started\n+ echo PLANTED\"env\n{\"v\":\"PLANTED\\\"env\",\"token\":\"PLANTED\"}\nAuthorization: Bearer PLANTED.jwt\npassword=PLANTED \x1b[2J\n", nil
	})
	for name, text := range files {
		for line := range strings.Lines(text) {
			if strings.Contains(line, "PLANTED") || strings.Contains(line, "last-applied") || strings.Contains(line, "\x1b") {
				t.Errorf("%s has %q", name, line)
			}
		}
	}
	for name, wanted := range map[string][]string{
		"findings.txt":                                        {"FAULT faulty-npu", "example.com"},
		"findings.yaml":                                       {"check: faulty-npu"},
		"resources/rblnclusterpolicies.yaml":                  {"kind: RBLNClusterPolicy", "name: LICENSE", "kept-id"},
		"resources/rblndrivers.yaml":                          {"REDACTED@registry.example.com"},
		"resources/pods.yaml":                                 {"/var/run/cdi", "npu:v1@sha256:12ab34", "/usr/bin/rbln-node"},
		"resources/events.yaml":                               {"registry:5000 failed", "rebooted"},
		"resources/resourceclaims.yaml":                       {"train-pod"},
		"resources/resourceclaimtemplates.yaml":               {"parameters: REDACTED"},
		"logs/rbln-system/rbln-node-n/rbln-node.previous.log": {"started\n"},
	} {
		for _, want := range wanted {
			if !strings.Contains(files[name], want) {
				t.Errorf("%q is missing from %s:\n%s", want, name, files[name])
			}
		}
	}
}

func TestLogsAreLimited(t *testing.T) {
	c := clusterinfotest.New()
	for i := range 60 {
		c.AddNode(fmt.Sprintf("n%02d", i), v1alpha1.APIDRA, 1)
	}
	c.Nodes[59].Break(0, "dead")
	files := unpacked(t, c, func(pod string) (string, error) {
		switch pod {
		case "rbln-node-n59":
			return strings.Repeat(strings.Repeat("x", 999)+"\n", 1100) + "the end\n", nil
		case "rbln-node-n00":
			return "", errors.New("no route")
		}
		return "fine\n", nil
	})
	if log := files["logs/rbln-system/rbln-node-n59/rbln-node.log"]; len(log) > maxBytes || !strings.HasSuffix(log, "the end\n") || strings.Index(log, "\n") != 999 {
		t.Errorf("the faulty node's log has %d bytes, and must end with its last line and start with a whole one", len(log))
	}
	if omitted := files["omitted.txt"]; !strings.Contains(omitted, "20 pods past the limit") || !strings.Contains(omitted, "n00/rbln-node.log: no route") {
		t.Errorf("omitted.txt is %q", omitted)
	}
}

func TestTenantCrowdsNothingOut(t *testing.T) {
	c := clusterinfotest.New()
	c.AddNode("n", v1alpha1.APIDRA, 4)
	c.AddLookalikes("a-team", "n")
	addEvent := func(namespace, name string, second int64) {
		c.Others = append(c.Others, &corev1.Event{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}, Reason: "NPUEvicted", LastTimestamp: metav1.Unix(second, 0),
		})
	}
	addEvent("b-team", "the-oldest", 1)
	for i := range maxEvents {
		addEvent("a-team", fmt.Sprint("noise-", i), 2)
	}
	files := unpacked(t, c, func(string) (string, error) { return "", nil })
	if !strings.Contains(files["resources/events.yaml"], "the-oldest") {
		t.Error("one namespace's Events have displaced another's")
	}
	for name, text := range files {
		if name != "resources/events.yaml" && strings.Contains(name+text, "a-team") {
			t.Errorf("%s has a tenant's object", name)
		}
	}
}
