// Package incumbent stands in for a running install of the vendor's operator, as its documentation and
// public code describe it: its chart, objects, device names, sockets, CDI files and checkpoint. Its pods
// only wait. The test's process does their work on a node for as long as the pod is there.
package incumbent

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/tests/e2e/harness"
	"rbln-npu-operator/tests/lab"
)

const deploy = "rebellions.ai/npu.deploy."

// components maps the DaemonSets' names, less rbln-, to their work on a node.
var components = map[string]func(node) (stop func(), err error){
	"device-plugin": node.serveDevicePlugin, "dra-kubelet-plugin": node.serveDRA, "container-toolkit": node.runToolkit,
}

// Driver describes the one driver pool.
type Driver struct{ Node, Pool, Image string }

type operator struct {
	*harness.Cluster
	driver  Driver
	running map[types.UID]func()
}

// Run plays the vendor's programs until the test ends.
func Run(t *testing.T, c *harness.Cluster, driver Driver) {
	o, done := &operator{c, driver, map[types.UID]func(){}}, make(chan struct{})
	go func() {
		defer close(done)
		var last string
		for ctx := t.Context(); ctx.Err() == nil; time.Sleep(300 * time.Millisecond) {
			if err := errors.Join(o.reconcile(ctx), o.followPods(ctx)); err != nil && ctx.Err() == nil && err.Error() != last {
				last = err.Error()
				t.Log("the vendor's stand-in:", err)
			}
		}
		for _, stop := range o.running {
			stop()
		}
	}()
	t.Cleanup(func() { <-done })
}

func (o *operator) followPods(ctx context.Context) error {
	var pods corev1.PodList
	if err := o.API.List(ctx, &pods, client.InNamespace(harness.SystemNamespace)); err != nil {
		return err
	}
	alive := map[types.UID]corev1.Pod{}
	for _, pod := range pods.Items {
		if components[pod.Labels["app"]] != nil && pod.Status.Phase == corev1.PodRunning && pod.DeletionTimestamp == nil {
			alive[pod.UID] = pod
		}
	}
	for uid, stop := range o.running {
		if _, stays := alive[uid]; !stays {
			stop()
			delete(o.running, uid)
		}
	}
	for uid, pod := range alive {
		if o.running[uid] == nil {
			stop, err := components[pod.Labels["app"]](node{o.Node(pod.Spec.NodeName), o.Cluster})
			if err != nil {
				return fmt.Errorf("%s: %w", pod.Name, err)
			}
			o.running[uid] = stop
		}
	}
	return nil
}

func (o *operator) reconcile(ctx context.Context) error {
	var manager appsv1.Deployment
	err := o.API.Get(ctx, client.ObjectKey{Namespace: harness.SystemNamespace, Name: "controller-manager"}, &manager)
	if err != nil || manager.Spec.Template.Spec.Containers[0].Image != lab.ProbeImage {
		return client.IgnoreNotFound(err)
	}
	var policy v1beta1.RBLNClusterPolicy
	var driver v1alpha1.RBLNDriver
	var nodes corev1.NodeList
	if err := errors.Join(o.API.Get(ctx, client.ObjectKey{Name: "rbln-cluster-policy"}, &policy),
		o.API.Get(ctx, client.ObjectKey{Name: "rbln-driver"}, &driver), o.API.List(ctx, &nodes)); err != nil {
		return err
	}
	byPolicy := *metav1.NewControllerRef(&policy, v1beta1.GroupVersion.WithKind("RBLNClusterPolicy"))
	byDriver := *metav1.NewControllerRef(&driver, v1alpha1.GroupVersion.WithKind("RBLNDriver"))
	off := "dra-kubelet-plugin"
	errs := []error{
		o.create(ctx, byDriver, &corev1.ServiceAccount{}, "metadata: {name: rbln-driver}"),
		o.create(ctx, byDriver, &appsv1.DaemonSet{}, fmt.Sprintf(driverSet, o.driver.Pool, o.driver.Image)),
	}
	if enabled := policy.Spec.DRAKubeletPlugin.Enabled; enabled != nil && *enabled {
		off, errs = "device-plugin", append(errs, o.createClass(ctx, byPolicy))
	}
	for name := range components {
		if name != off {
			errs = append(errs, o.create(ctx, byPolicy, &appsv1.DaemonSet{}, fmt.Sprintf(componentSet, name, lab.ProbeImage)))
			continue
		}
		set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: harness.SystemNamespace, Name: "rbln-" + name}}
		errs = append(errs, client.IgnoreNotFound(o.API.Delete(ctx, set)))
	}
	for _, n := range nodes.Items {
		errs = append(errs, o.label(ctx, &n))
	}
	return errors.Join(errs...)
}

// label adds the deploy labels that are missing, or removes all from a node that is skipped.
func (o *operator) label(ctx context.Context, n *corev1.Node) error {
	before := n.DeepCopy()
	for _, name := range []string{"device-plugin", "dra-kubelet-plugin", "container-toolkit", "driver"} {
		switch _, set := n.Labels[deploy+name]; {
		case n.Labels[deploy+"skip"] == "true":
			delete(n.Labels, deploy+name)
		case !set && name == "driver" && n.Name != o.driver.Node:
			n.Labels[deploy+name] = "pre-installed"
		case !set:
			n.Labels[deploy+name] = "true"
		}
	}
	if len(n.Labels) == len(before.Labels) {
		return nil
	}
	return o.API.Patch(ctx, n, client.MergeFrom(before))
}

func (o *operator) create(ctx context.Context, owner metav1.OwnerReference, object client.Object, manifest string) error {
	if err := yaml.UnmarshalStrict([]byte(manifest), object); err != nil {
		return err
	}
	object.SetNamespace(harness.SystemNamespace)
	object.SetOwnerReferences([]metav1.OwnerReference{owner})
	if o.API.Get(ctx, client.ObjectKeyFromObject(object), object.DeepCopyObject().(client.Object)) == nil {
		return nil
	}
	return o.API.Create(ctx, object)
}

const componentSet = `
metadata: {name: rbln-%[1]s}
spec:
  selector: {matchLabels: {app: %[1]s}}
  template:
    metadata: {labels: {app: %[1]s}}
    spec:
      nodeSelector: {rebellions.ai/npu.deploy.%[1]s: "true"}
      containers: [{name: main, image: %[2]q, args: [pause]}]
`

const driverSet = `
metadata:
  name: rbln-driver-%[1]s
  labels: &labels
    app.kubernetes.io/name: rbln-npu-operator
    app.kubernetes.io/component: rbln-driver
    rebellions.ai/driver-node-pool: %[1]s
    rebellions.ai/driver-instance: rbln-driver
spec:
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: *labels}
  template:
    metadata: {labels: *labels}
    spec:
      serviceAccountName: rbln-driver
      nodeSelector: {rebellions.ai/npu.deploy.driver: "true"}
      containers:
        - name: rbln-driver-container
          image: %[2]q
          command: [/opt/rebellions/bin/rbln-driver, init]
          securityContext: {privileged: true, runAsUser: 0}
          env: [{name: RBLN_DRIVER_READY_DIR, value: /run/rbln/driver-state}, {name: RBLN_DRIVER_READY_FILE, value: ready}]
          startupProbe:
            periodSeconds: 1
            failureThreshold: 60
            exec: {command: [/bin/sh, -c, "[ -e /run/rbln/driver-state/ready ] && : > /run/rbln/validations/.driver-ctr-ready"]}
          lifecycle:
            preStop: {exec: {command: [/bin/sh, -c, "rm -f /run/rbln/validations/.driver-ctr-ready"]}}
          volumeMounts:
            - {name: root, mountPath: /host/run/rbln/driver, mountPropagation: Bidirectional}
            - {name: validations, mountPath: /run/rbln/validations}
            - {name: state, mountPath: /run/rbln/driver-state}
            - {name: dev, mountPath: /dev}
            - {name: sys, mountPath: /sys}
      volumes:
        - {name: root, hostPath: {path: /run/rbln/driver, type: DirectoryOrCreate}}
        - {name: validations, hostPath: {path: /run/rbln/validations, type: DirectoryOrCreate}}
        - {name: state, emptyDir: {}}
        - {name: dev, hostPath: {path: /dev}}
        - {name: sys, hostPath: {path: /sys}}
`
