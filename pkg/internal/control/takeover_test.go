package control_test

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
	"rbln-npu-operator/pkg/internal/control/crds"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/pkg/internal/control/takeover"
	"rbln-npu-operator/pkg/internal/rbln"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	release     = "rbln-npu-operator"
	vendorChart = "testdata/vendor-chart"
	vendorPool  = "atom" + poolSuffix
)

// vendorSite has the vendor's release, and what its operator would have made for one busy node.
type vendorSite struct {
	*site
	helmProgram string
	// theirs has the UIDs of the vendor's DaemonSets.
	theirs map[string]types.UID
}

func TestTakeover(t *testing.T) {
	t.Parallel()
	oldest, oldErr := tools.HelmRelease(t.Context(), tools.OldestHelm)
	newest, newErr := tools.Helm(t.Context())
	must(t, errors.Join(oldErr, newErr))
	for _, tc := range []struct{ name, helm, selector, controller string }{
		{"oldest Helm", oldest, "app.kubernetes.io/name", "controller-manager-rbln"},
		{"newest Helm", newest, "app", "controller-manager"},
	} {
		t.Run(tc.name, func(t *testing.T) {
			t.Parallel()
			s := vendorSite{newBareSite(t, tools.DefaultKubernetes), tc.helm, map[string]types.UID{}}
			s.Client = newClient(t, s.restConfig)
			s.run(t, s.kubectl, "create", "-f", vendorChart+"/crds")
			eventually(t, func() error {
				// Helm 3 checks manifests against this, which lags.
				if !strings.Contains(s.run(t, s.kubectl, "get", "--raw", "/openapi/v2"), "v1beta1.RBLNClusterPolicy") {
					return errors.New("the vendor's CRD is not published")
				}
				return nil
			})
			vendor := []string{release, vendorChart, "-n", namespace, "--set", "selector=" + tc.selector}
			s.run(t, tc.helm, append([]string{"install", "--create-namespace", "--set", "subchart=node-feature-discovery-gc"}, vendor...)...)
			s.refused(t, "Deployment node-feature-discovery-gc belongs to this release")
			s.run(t, tc.helm, append([]string{"upgrade"}, vendor...)...)
			if tc.helm == newest {
				s.testAfterFailedAttempt(t, vendor)
			}
			s.playVendor(t)
			// A tenant can give its own Deployment the name and the annotations of the vendor's subchart.
			s.run(t, s.kubectl, "create", "deployment", "nfd", "--image=nfd", "-n", jobs)
			s.run(t, s.kubectl, "annotate", "deployment", "nfd", "-n", jobs,
				"meta.helm.sh/release-name="+release, "meta.helm.sh/release-namespace="+namespace)
			if tc.helm == oldest {
				s.refused(t, "nfd.enabled is true", "nfd.enabled=true")
				s.refused(t, "rds.enabled is true", "rds.enabled=true")
				s.refused(t, "the vendor's CRDs", "crds.upgrade.enabled=false")
				s.refused(t, "pod "+jobs+"/job on npu uses the API device-plugin", "draKubeletPlugin.enabled=true")
				s.setLabel(t, "npu", "npu.partition", `"vf4"`)
				s.refused(t, "node npu has the label rebellions.ai/npu.partition=vf4")
				s.setLabel(t, "npu", "npu.partition", `"pf"`)
				must(t, s.Get(t.Context(), client.ObjectKey{Namespace: namespace, Name: "controller-manager"}, &appsv1.Deployment{}))
			}
			s.testNewerRelease(t)

			s.upgrade(t)
			s.run(t, s.kubectl, "delete", "deployment", "nfd", "-n", jobs)
			stop := s.startController(t)
			s.testAdoption(t)
			s.upgrade(t)
			s.testAfterTakeover(t, tc.controller)
			s.testUpgradeOfAdopted(t)
			stop()
			s.testHandBack(t)

			s.run(t, tc.helm, "rollback", release, "2", "-n", namespace)
			left := s.run(t, s.kubectl, "get", "deployments,daemonsets,rblnnodes,deviceclasses", "-A", "-o=jsonpath={.items[*].metadata.name} {.items[*].spec.template.spec.containers[0].image}")
			if left != "controller-manager rbln-driver-smd rbln-metrics-exporter vendor vendor vendor" {
				t.Errorf("want the vendor's release and the user's own exporter, got %q", left)
			}
		})
	}
}

// tryUpgrade upgrades to our chart, and plays its Jobs with their own rights. Their errors are part of its own.
func (s vendorSite) tryUpgrade(t *testing.T, values ...string) error {
	t.Helper()
	values = append([]string{"operator.image.repository=npu/operator,operator.image.tag=v1,driver.enabled=true,driver.image.tag=3.2.2,driver.upgradePolicy.autoUpgrade=true"}, values...)
	// A driver upgrade closes the node only if it may wait for the job, which has no controller.
	values = append(values, "driver.upgradePolicy.waitForCompletion.podSelector=!absent")
	command := exec.CommandContext(t.Context(), s.helmProgram, "upgrade", release, chartDir, "-n", namespace, "--set", strings.Join(values, ","))
	command.Env = []string{"KUBECONFIG=" + s.kubeconfig, "HOME=" + filepath.Dir(s.kubeconfig)}
	done := make(chan error, 1)
	go func() {
		out, err := command.CombinedOutput()
		if err != nil {
			err = fmt.Errorf("%w: %s", err, out)
		}
		done <- err
	}()
	var failures error
	for {
		select {
		case err := <-done:
			return errors.Join(err, failures)
		case <-time.After(100 * time.Millisecond):
		}
		var all batchv1.JobList
		must(t, s.List(t.Context(), &all))
		for i := range all.Items {
			if job := &all.Items[i]; job.Status.StartTime == nil {
				failures = errors.Join(failures, s.playJob(t, job))
			}
		}
	}
}

func (s vendorSite) playJob(t *testing.T, job *batchv1.Job) (err error) {
	pod := job.Spec.Template.Spec
	args, flags := pod.Containers[0].Args, map[string]string{}
	for _, arg := range args[1:] {
		name, value, _ := strings.Cut(arg, "=")
		flags[name] = value
	}
	restConfig, target := s.as(pod.ServiceAccountName), takeover.Release{Name: flags["--release"], Namespace: flags["--namespace"]}
	run := map[string]func(context.Context) error{
		"apply-crds":     func(ctx context.Context) error { return crds.Apply(ctx, restConfig) },
		"begin-takeover": func(ctx context.Context) error { return takeover.Begin(ctx, restConfig, target) },
		"check-takeover": func(ctx context.Context) error {
			return takeover.Check(ctx, restConfig, target, flags["--policy"], flags["--drivers"])
		},
	}[args[0]]
	eventually(t, func() error {
		if err = run(t.Context()); err != nil && strings.Contains(err.Error(), "forbidden") {
			return err // the authorizer may lag behind a new binding
		}
		return nil
	})
	now, outcome := metav1.Now(), []batchv1.JobConditionType{batchv1.JobFailureTarget, batchv1.JobFailed}
	if job.Status.StartTime = &now; err == nil {
		job.Status.CompletionTime, outcome = &now, []batchv1.JobConditionType{batchv1.JobSuccessCriteriaMet, batchv1.JobComplete}
	}
	for _, kind := range outcome {
		job.Status.Conditions = append(job.Status.Conditions, batchv1.JobCondition{Type: kind, Status: corev1.ConditionTrue})
	}
	must(t, s.Status().Update(t.Context(), job))
	return err
}

func (s vendorSite) upgrade(t *testing.T, values ...string) {
	t.Helper()
	must(t, s.tryUpgrade(t, values...))
}

func (s vendorSite) refused(t *testing.T, want string, values ...string) {
	t.Helper()
	if err := s.tryUpgrade(t, values...); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("want a refusal with %q, got %v", want, err)
	}
}

// testNewerRelease leaves the release looking like the newest that the chart knows.
func (s vendorSite) testNewerRelease(t *testing.T) {
	const operator = "deployment/controller-manager"
	s.run(t, s.kubectl, "set", "image", "-n", namespace, operator, "manager=mirror.test:5000/rebellions/rbln-npu-operator:v0.10.0")
	s.refused(t, "the vendor's release is version 0.10.0")
	s.run(t, s.kubectl, "label", "-n", namespace, operator, "helm.sh/chart=rbln-npu-operator-chart-0.8.0-rc.1")
	s.refused(t, "the vendor's release is version 0.8.0")
	// The label counts for more than the tag, which a mirror may have changed.
	s.run(t, s.kubectl, "label", "-n", namespace, operator, "--overwrite", "helm.sh/chart=rbln-npu-operator-chart-0.7.12")
}

// testAfterFailedAttempt has no Deployment of the vendor's, so nothing tells the selector that a rollback will need.
func (s vendorSite) testAfterFailedAttempt(t *testing.T, vendor []string) {
	s.run(t, s.kubectl, "delete", "-n", namespace, "deployment/controller-manager")
	manifest := s.run(t, s.helmProgram, "upgrade", release, chartDir, "-n", namespace, "--dry-run=server", "--set", "operator.image.repository=npu/operator,operator.image.tag=v1")
	if !strings.Contains(manifest, "name: controller-manager-rbln\n") {
		t.Error("a second attempt would take the name of the vendor's Deployment")
	}
	s.run(t, s.helmProgram, append([]string{"upgrade"}, vendor...)...)
	s.run(t, s.kubectl, "get", "-n", namespace, "deployment/controller-manager")
}

func (s vendorSite) playVendor(t *testing.T) {
	policy, driver := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}, &v1alpha1.RBLNDriver{ObjectMeta: named("rbln-driver")}
	s.await(t, policy, exists)
	s.await(t, driver, exists)
	byPolicy := []metav1.OwnerReference{*metav1.NewControllerRef(policy, v1beta1.GroupVersion.WithKind("RBLNClusterPolicy"))}
	byDriver := []metav1.OwnerReference{*metav1.NewControllerRef(driver, v1alpha1.GroupVersion.WithKind("RBLNDriver"))}
	must(t, s.Create(t.Context(), &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "rbln-driver", OwnerReferences: byDriver}}))

	const nfd = "feature.node.kubernetes.io/"
	node := &corev1.Node{ObjectMeta: named("npu")}
	node.Labels = labels.Set{
		config.PresentLabel: "true", "rebellions.ai/npu.family": "atom", driverpool.OwnerLabel: "rbln-driver",
		rbln.DeployPrefix + "driver": "true", driverpool.DeploySMDLabel: "true", config.UpgradeStateLabel: "upgrade-done",
		nfd + "system-os_release.ID": "ubuntu", nfd + "system-os_release.VERSION_ID": "22.04", nfd + "kernel-version.full": "6.8.0-90-generic",
	}
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "boot-1", KernelVersion: "6.8.0-90-generic"}
	must(t, s.Create(t.Context(), node))
	must(t, s.Create(t.Context(), &corev1.Namespace{ObjectMeta: named(jobs)}))
	s.addPod(t, "npu", "job", corev1.PodSpec{Containers: containersWithLimit(rbln.Resource, "1")}, corev1.PodStatus{})

	add := func(name, account, image string, selector labels.Set, owners []metav1.OwnerReference) {
		set, live := poolSet(name), poolSet(name)
		set.Labels, set.OwnerReferences, set.Annotations = selector, owners, labels.Set{"rebellions.ai/last-applied-hash": "1"}
		set.Spec.Selector, set.Spec.Template.Labels = &metav1.LabelSelector{MatchLabels: selector}, selector
		set.Spec.Template.Spec = corev1.PodSpec{
			ServiceAccountName: account, NodeSelector: labels.Set{"rebellions.ai/npu.family": "atom"},
			InitContainers: []corev1.Container{{Name: "k8s-driver-manager", Image: "manager"}}, Containers: []corev1.Container{{Name: "main", Image: image}},
		}
		switch name {
		case smdSet: // the vendor's chart has made it, and its operator fills it in
			s.await(t, live, exists)
			set.ObjectMeta = live.ObjectMeta
			must(t, s.Update(t.Context(), set))
		case "rbln-container-toolkit", "prefix-toolkit":
			set.Spec.Template.Spec.NodeSelector = labels.Set{rbln.DeployPrefix + "container-toolkit": "true"}
		case "rbln-metrics-exporter":
			set.Spec.Template.Spec.NodeSelector = labels.Set{config.SkipLabel: "true"}
		}
		if name != smdSet {
			must(t, s.Create(t.Context(), set))
		}
		if s.theirs[name] = set.UID; account == "" {
			return
		}
		pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "their-" + account, Labels: selector}, Spec: set.Spec.Template.Spec}
		pod.Spec.NodeName, pod.OwnerReferences = "npu", []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		must(t, s.Create(t.Context(), pod))
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		must(t, s.Status().Update(t.Context(), pod))
	}
	shared := labels.Set{"app.kubernetes.io/name": "rbln-npu-operator", driverpool.InstanceLabel: "rbln-driver"}
	add(atomSet, "rbln-driver", "repo.rebellions.ai/rebellions/atom/rbln-driver:3.2.2-6.8.0-90-generic-ubuntu22.04",
		labels.Merge(shared, labels.Set{rbln.ComponentLabel: "rbln-driver", driverpool.PoolLabel: vendorPool}), byDriver)
	add(smdSet, "rbln-smd", "repo.rebellions.ai/rebellions/rbln-smd:3.2.2", labels.Merge(shared, labels.Set{rbln.ComponentLabel: "rbln-smd"}), byDriver)
	add("rbln-device-plugin", "", "vendor", labels.Set{"app": "plugin"}, byPolicy)
	add("rbln-device-config-manager", "", "vendor", labels.Set{"app": "config"}, byPolicy)
	add("rbln-container-toolkit", "", "vendor", labels.Set{"app": "toolkit"}, nil)
	add("prefix-toolkit", "", "vendor", labels.Set{"app": "renamed"}, byPolicy)
	add("rbln-metrics-exporter", "", "vendor", labels.Set{"app": "the-users-own"}, nil)
}

func (s vendorSite) testAdoption(t *testing.T) {
	for _, name := range []string{"rbln-device-plugin", "rbln-device-config-manager", "rbln-container-toolkit", "prefix-toolkit"} {
		s.awaitGone(t, poolSet(name))
	}
	// No agent has reported yet.
	for _, set := range []*appsv1.DaemonSet{poolSet(atomSet), poolSet(smdSet)} {
		s.await(t, set, func() bool { return set.Spec.Template.Annotations[driverpool.VersionAnnotation] != "" })
		node, pod := &corev1.Node{ObjectMeta: named("npu")}, set.Spec.Template.Spec
		s.await(t, node, exists)
		if set.UID != s.theirs[set.Name] || len(pod.InitContainers)+len(pod.Containers) != 2 || pod.NodeSelector["rebellions.ai/npu.family"]+set.Annotations["rebellions.ai/last-applied-hash"] != "" {
			t.Errorf("want the same DaemonSet with nothing of the vendor's, got %+v", set)
		}
		if !labels.SelectorFromSet(pod.NodeSelector).Matches(labels.Set(node.Labels)) {
			t.Errorf("%s selects %v, and the node has %v", set.Name, pod.NodeSelector, node.Labels)
		}
	}
	// A module need not name the version of its image.
	status := bareStatus("atom", v1alpha1.DriverFromContainer)
	status.DriverVersion = "3.2.2-7"
	status.Driver.ID = "before-a-rollback"
	s.report(t, "npu", status)
	driver := &v1alpha1.RBLNDriver{ObjectMeta: named("rbln-driver")}
	s.await(t, driver, func() bool { return driver.Status.State == v1alpha1.DriverReady && driver.Status.ReadyNodes == 1 })
	s.awaitLabel(t, "npu", "npu-driver-upgrade-state", "upgrade-done")
	s.awaitQuiet(t)
	for _, write := range s.takeWrites() {
		if strings.Contains(write, "/pods/") && !strings.HasPrefix(write, "PATCH") {
			t.Errorf("the controller wrote %s", write)
		}
	}
}

// testAfterTakeover follows the upgrade after the takeover.
func (s vendorSite) testAfterTakeover(t *testing.T, controller string) {
	s.run(t, s.kubectl, "get", "-n", namespace, "deployment/"+controller, "configmap/rbln-driver-startup-probe", "clusterrole/rbln-driver", "clusterrolebinding/driver-manager")
	if owners := s.run(t, s.kubectl, "get", "-n", namespace, "serviceaccount/rbln-driver", "-o=jsonpath={.metadata.ownerReferences[*].kind}"); owners != "RBLNDriver RBLNClusterPolicy" {
		t.Errorf("the driver's account is owned by %q", owners)
	}
	policy := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}
	s.await(t, policy, func() bool { return policy.Status.ObservedGeneration == policy.Generation })
	if plugin := policy.Spec.DevicePlugin; plugin.Enabled != nil || plugin.Registry != "" || policy.Spec.DRAKubeletPlugin.Enabled != nil || policy.Status.API.Default != "device-plugin" {
		t.Errorf("want the vendor's API and none of its defaults, got %+v", policy)
	}
}

// testUpgradeOfAdopted leaves the node to its driver, by a change of mind.
func (s vendorSite) testUpgradeOfAdopted(t *testing.T) {
	driver, report := &v1alpha1.RBLNDriver{ObjectMeta: named("rbln-driver")}, &v1alpha1.RBLNNode{ObjectMeta: named("npu")}
	s.patch(t, driver, `{"spec":{"version":"3.3.0"}}`)
	s.await(t, report, func() bool { return report.Spec.Withdrawal != "" })
	s.patch(t, driver, `{"spec":{"version":"3.2.2"}}`)
	s.awaitLabel(t, "npu", "npu-driver-upgrade-state", "validation-required")
}

func (s vendorSite) testHandBack(t *testing.T) {
	s.upgrade(t, "handBack=true")
	if args := s.run(t, s.kubectl, "get", "deployments", "-n", namespace, "-o=jsonpath={..args}"); !strings.Contains(args, "--hand-back") {
		t.Errorf("the controller's arguments are %s", args)
	}
	report := &v1alpha1.RBLNNode{ObjectMeta: named("npu")}
	s.patch(t, report, `{"spec":{"withdrawal":null}}`)
	s.run(t, s.kubectl, "taint", "node", "npu", "--overwrite", rbln.RestartTaint+":NoSchedule")
	s.handBack = true
	stop := s.startController(t)
	defer stop()
	s.awaitCondition(t, v1beta1.PolicyHandedBack, "HandingBack", jobs+"/job on npu")
	s.await(t, report, func() bool { return report.Spec.WithdrawalCode == v1alpha1.WithdrawalHandBack })
	s.awaitRestartTaint(t, "npu", false)
	s.await(t, agentSet(), exists)

	must(t, s.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(jobs), client.GracePeriodSeconds(0)))
	s.awaitGone(t, poolSet(atomSet))
	must(t, s.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(namespace), client.GracePeriodSeconds(0))) // as the garbage collector would
	policy := &v1beta1.RBLNClusterPolicy{ObjectMeta: named(policyName)}
	s.await(t, policy, func() bool { return meta.IsStatusConditionTrue(policy.Status.Conditions, v1beta1.PolicyHandedBack) })
	node := s.awaitLabel(t, "npu", "npu.family", "atom")
	if node.Labels[config.AgentLabel]+node.Labels[driverpool.NodePoolLabel]+node.Labels[config.UpgradeStateLabel] != "" || len(node.Annotations) > 0 {
		t.Errorf("left on the node: %v %v", node.Labels, node.Annotations)
	}
}
