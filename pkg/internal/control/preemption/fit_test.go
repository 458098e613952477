package preemption

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/internal/control/kube"
)

func decode[T any](t *testing.T, manifest string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(strings.ReplaceAll(manifest, "\t", " ")), object); err != nil {
		t.Fatal(err)
	}
	return object
}

func podOf(t *testing.T, manifest string) *corev1.Pod { return decode[corev1.Pod](t, manifest) }

// TestWouldThePodRun asks about node "here" in zone a, which loses the pod "victim" and keeps the pod "web".
func TestWouldThePodRun(t *testing.T) {
	const required = "requiredDuringSchedulingIgnoredDuringExecution"
	here := decode[corev1.Node](t, `{metadata: {name: here, labels: {zone: a}}, status: {allocatable: {cpu: 8, pods: 10}},
		spec: {taints: [{key: team, effect: NoSchedule}, {key: rebellions.ai/npu-reserved, effect: NoSchedule}]}}`)
	there := decode[corev1.Node](t, `metadata: {name: there, labels: {zone: b}}`)
	victim := podOf(t, `{metadata: {name: victim, namespace: ns, uid: victim, labels: {app: batch}}, spec: {nodeName: here}}`)
	web := podOf(t, `{metadata: {name: web, namespace: ns, labels: {app: web}}, spec: {nodeName: here,
		affinity: {podAntiAffinity: {`+required+`: [{topologyKey: zone, labelSelector: {matchLabels: {app: noisy}}}]}},
		containers: [{resources: {requests: {cpu: 2}}, ports: [{hostPort: 80}]}]}}`)
	live := fake.NewClientBuilder().WithScheme(kube.Scheme()).WithObjects(victim, web,
		decode[corev1.PersistentVolumeClaim](t, `{metadata: {name: far, namespace: ns}, spec: {volumeName: far}}`),
		decode[corev1.PersistentVolume](t, `{metadata: {name: far}, spec: {nodeAffinity: {required: {nodeSelectorTerms: [
			{matchExpressions: [{key: zone, operator: In, values: [b]}]}]}}}}`),
		decode[corev1.PersistentVolumeClaim](t, `{metadata: {name: unbound, namespace: ns}}`),
		decode[corev1.PersistentVolumeClaim](t, `{metadata: {name: later, namespace: ns}, spec: {storageClassName: later}}`),
		decode[storagev1.StorageClass](t, `{metadata: {name: later}, provisioner: disks, volumeBindingMode: WaitForFirstConsumer}`),
	).Build()
	rule := func(kind, app string) string {
		return fmt.Sprintf(`affinity: {%s: {%s: [{topologyKey: zone, labelSelector: {matchLabels: {app: %s}}}]}}`, kind, required, app)
	}
	const spread = `topologySpreadConstraints: [{topologyKey: zone, whenUnsatisfiable: DoNotSchedule, maxSkew: %d, labelSelector: {matchLabels: {app: web}}}]`
	volume := func(claim string) string {
		return `volumes: [{name: v, persistentVolumeClaim: {claimName: ` + claim + `}}]`
	}
	for _, test := range []struct{ app, spec, want string }{
		{"x", `containers: [{resources: {requests: {cpu: 6}}, ports: [{hostPort: 81}]}]`, ""},
		{"x", `containers: [{resources: {requests: {cpu: 7}}}]`, "still lack cpu"},
		{"x", `containers: [{resources: {requests: {example.com/gpu: 1}}}]`, "still lack example.com/gpu"},
		{"x", `containers: [{ports: [{hostPort: 80, hostIP: 10.0.0.1}]}]`, "host port 80"},
		{"x", `nodeSelector: {zone: b}`, "selector or affinity"},
		{"intolerant", `hostname: a`, "taint"},
		{"noisy", `hostname: a`, "anti-affinity of another pod"},
		{"x", rule("podAntiAffinity", "web"), "its pod anti-affinity"},
		{"x", rule("podAntiAffinity", "batch"), ""},
		{"x", rule("podAffinity", "web"), ""},
		{"x", rule("podAffinity", "batch"), "its pod affinity"},
		{"first", rule("podAffinity", "first"), ""},
		{"web", fmt.Sprintf(spread, 1), "spread constraint"},
		{"web", fmt.Sprintf(spread, 2), ""},
		{"web", fmt.Sprintf(spread, 1) + ", nodeSelector: {zone: a}", ""},
		{"x", volume("far"), "volume far cannot be reached"},
		{"x", volume("unbound"), "is not bound"},
		{"x", volume("missing"), "does not exist"},
		{"x", volume("later"), ""},
	} {
		pod := podOf(t, fmt.Sprintf(`{metadata: {namespace: ns, labels: {app: %s}}, spec: {%s}}`, test.app, test.spec))
		if test.app != "intolerant" {
			pod.Spec.Tolerations = []corev1.Toleration{{Key: "team", Operator: corev1.TolerationOpExists}}
		}
		e := &examiner{cluster: cluster{live: live}, fleet: &fleet{allNodes: []corev1.Node{*here, *there}}, pod: pod}
		staying, got := []*corev1.Pod{web}, ""
		for _, err := range []error{
			checkNodeAccepts(here, pod, nodeaffinity.GetRequiredNodeAffinity(pod), nil), e.checkVolumes(t.Context(), here),
			checkResources(here, pod, staying, nil), checkHostPorts(pod, staying),
			e.checkNeighbours(t.Context(), here, staying, map[types.UID]bool{"victim": true}),
		} {
			if err != nil {
				got += err.Error()
			}
		}
		if !strings.Contains(got, test.want) || (got == "") != (test.want == "") {
			t.Errorf("app %s with %s: got %q, want %q", test.app, test.spec, got, test.want)
		}
	}
}
