package control_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/internal/control/driverpool"
	"rbln-npu-operator/tests/lab/tools"
)

const (
	poolSuffix = "-ubuntu22.04-6.8.0-90-generic"
	atomSet    = "rbln-driver-atom" + poolSuffix
	rebelSet   = "rbln-driver-rebel100" + poolSuffix
	smdSet     = "rbln-driver-smd"
)

// poolSite has a registry that needs a login, and the controller can reach no other.
type poolSite struct {
	*site
	registry string
}

func newPoolSite(t *testing.T, kubernetes string) poolSite {
	store := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		store.ServeHTTP(w, r)
	}))
	t.Cleanup(server.Close)
	s := poolSite{newSite(t, kubernetes), server.Listener.Addr().String()}
	s.registries = &http.Transport{DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != s.registry {
			t.Errorf("the controller tried to reach %s", address)
			return nil, net.ErrClosed
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}}
	s.run(t, s.kubectl, "create", "secret", "docker-registry", "drivercred", "-n", namespace, "--docker-server="+s.registry, "--docker-username=user", "--docker-password=secret")
	for _, image := range []string{"atom/rbln-driver:3.2.2", "rebel100/rbln-driver:3.2.2", "atom/rbln-driver:3.3.0"} {
		tag, err := name.NewTag(s.registry + "/rebellions/" + image + "-6.8.0-90-generic-ubuntu22.04")
		must(t, err)
		must(t, remote.Write(tag, empty.Image, remote.WithAuth(&authn.Basic{Username: "user", Password: "secret"})))
	}
	s.helm(t, "upgrade", s.values()...)
	return s
}

func (s poolSite) values() []string {
	return []string{"--set", "driver.enabled=true,driver.image.registry=" + s.registry + ",driver.smd.image.registry=" + s.registry}
}

// TestDriverPools follows one installation: each step builds on those before it.
func TestDriverPools(t *testing.T) {
	t.Parallel()
	s := newPoolSite(t, tools.DefaultKubernetes)
	t.Run("stored objects", s.testStoredObjects)
	stop := s.startController(t)
	for _, step := range []struct {
		name string
		run  func(*testing.T)
	}{
		{"install", s.testPoolInstall},
		{"rest and blinking labels", s.testPoolRest},
		{"restart", func(step *testing.T) {
			stop()
			s.takeWrites()
			stop = s.startController(t)
			s.awaitQuiet(step)
			for _, write := range s.takeWrites() {
				if !strings.HasPrefix(write, "PATCH") || !strings.Contains(write, "/daemonsets/") && !strings.Contains(write, "/deviceclasses/") && !strings.Contains(write, "/services/") {
					step.Errorf("a restart wrote %s", write)
				}
			}
		}},
		{"missing image", s.testMissingImage},
		{"refused spec", s.testRefusedDriver},
		{"tainted pool", s.testTaintedPool},
		{"overlapping drivers", s.testOverlap},
		{"one name for two kernels", s.testPoolNameTaken},
		{"metrics", s.testMetrics},
		{"reinstall", func(step *testing.T) {
			s.addBareNode(step, "former", "6.8.0-90-generic", bareStatus("atom", v1alpha1.DriverFromHost))
			s.awaitLabel(step, "former", "npu.deploy.driver", "pre-installed")
			stop()
			s.reinstall(step)
			s.startController(t)
			s.awaitLabel(step, "former", "npu.driver.owner", "rbln-driver")
			s.awaitLabel(step, "atom1", "npu.driver.owner", "rbln-driver")
			s.awaitLabel(step, "atom1", "npu.driver.pool", "atom"+poolSuffix)
			s.awaitLabel(step, "own", "npu.driver.owner", "")
			s.awaitSets(step, atomSet, rebelSet, smdSet)
			driver, set := s.awaitDriver(step, "rbln-driver", "DriverPoolNotReady", 2, 3), poolSet(atomSet)
			s.await(step, set, func() bool { return metav1.IsControlledBy(set, driver) && len(set.OwnerReferences) == 1 })
		}},
	} {
		if !t.Run(step.name, step.run) {
			return
		}
	}
}

func TestDriverPoolsOnTheOldestKubernetes(t *testing.T) {
	t.Parallel()
	s := newPoolSite(t, tools.OldestKubernetes)
	t.Run("stored objects", s.testStoredObjects)
	s.startController(t)
	s.testPoolInstall(t)
}

func poolSet(name string) *appsv1.DaemonSet {
	return &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name}}
}

func bareStatus(family string, source v1alpha1.DriverSource) v1alpha1.RBLNNodeStatus {
	return v1alpha1.RBLNNodeStatus{
		BootID: "boot-1", NPUs: 4, Family: family, OS: v1alpha1.NodeOS{ID: "ubuntu", VersionID: "22.04"}, Driver: v1alpha1.NodeDriver{Source: source},
	}
}

func (s poolSite) addBareNode(t *testing.T, name, kernel string, status v1alpha1.RBLNNodeStatus) {
	node := &corev1.Node{ObjectMeta: named(name)}
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: "boot-1", KernelVersion: kernel}
	must(t, s.Create(t.Context(), node))
	s.patch(t, node, `{"spec":{"taints":null}}`) // the API server marks new nodes as not ready
	s.report(t, name, status)
}

// runDriver plays the DaemonSet controller, the kubelet and the agent of a node.
func (s poolSite) runDriver(t *testing.T, node, family, driverSet string) {
	status := bareStatus(family, v1alpha1.DriverFromContainer)
	for _, set := range []*appsv1.DaemonSet{poolSet(smdSet), poolSet(driverSet)} {
		s.await(t, set, exists)
		pod := &corev1.Pod{ObjectMeta: set.Spec.Template.ObjectMeta, Spec: set.Spec.Template.Spec}
		pod.Namespace, pod.Name, pod.Spec.NodeName = namespace, node+"-"+pod.Spec.ServiceAccountName, node
		pod.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(set, appsv1.SchemeGroupVersion.WithKind("DaemonSet"))}
		must(t, s.Create(t.Context(), pod))
		pod.Status.Phase, pod.Status.Conditions = corev1.PodRunning, []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		must(t, s.Status().Update(t.Context(), pod))
		status.Driver.ID, status.Driver.Version = pod.Annotations[driverpool.IDAnnotation], pod.Annotations[driverpool.VersionAnnotation]
	}
	s.report(t, node, status)
}

func (s poolSite) awaitDriver(t *testing.T, name, reason string, ready, desired int32) *v1alpha1.RBLNDriver {
	t.Helper()
	d := &v1alpha1.RBLNDriver{ObjectMeta: named(name)}
	s.await(t, d, func() bool {
		c := meta.FindStatusCondition(d.Status.Conditions, "Ready")
		return c != nil && c.Reason == reason && c.ObservedGeneration == d.Generation && d.Status.ReadyNodes == ready && d.Status.DesiredNodes == desired
	})
	return d
}

func (s poolSite) awaitSets(t *testing.T, want ...string) {
	t.Helper()
	eventually(t, func() error {
		var sets appsv1.DaemonSetList
		must(t, s.List(t.Context(), &sets, client.MatchingLabels{driverpool.InstanceLabel: "rbln-driver"}))
		var got []string
		for _, set := range sets.Items {
			got = append(got, set.Name)
		}
		if !slices.Equal(got, want) {
			return fmt.Errorf("DaemonSets %v, want %v", got, want)
		}
		return nil
	})
}

func (s poolSite) awaitOneEvent(t *testing.T, object, reason string) {
	t.Helper()
	eventually(t, func() error {
		var events corev1.EventList
		must(t, s.List(t.Context(), &events, client.MatchingFields{"involvedObject.name": object, "reason": reason}))
		if len(events.Items) != 1 || events.Items[0].Count != 1 {
			return fmt.Errorf("want one %s on %s, got %+v", reason, object, events.Items)
		}
		return nil
	})
}

func (s poolSite) setDriver(t *testing.T, spec string) {
	s.patch(t, &v1alpha1.RBLNDriver{ObjectMeta: named("rbln-driver")}, `{"spec":`+spec+`}`)
}

func (s poolSite) testPoolInstall(t *testing.T) {
	s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 0, 0)
	s.addBareNode(t, "atom1", "6.8.0-90-generic", bareStatus("atom", v1alpha1.DriverFromNowhere))
	s.addBareNode(t, "rebel1", "6.8.0-90-generic", bareStatus("rebel100", v1alpha1.DriverFromNowhere))
	s.addBareNode(t, "own", "6.1.0", bareStatus("atom", v1alpha1.DriverFromHost))
	s.awaitSets(t, atomSet, rebelSet, smdSet)
	s.awaitLabel(t, "own", "npu.deploy.driver", "pre-installed")
	s.awaitDriver(t, "rbln-driver", "DriverPoolNotReady", 0, 2)
	node := s.awaitLabel(t, "atom1", "npu.driver.owner", "rbln-driver")
	for _, set := range []*appsv1.DaemonSet{poolSet(atomSet), poolSet(smdSet)} {
		s.await(t, set, exists)
		selected := maps.Clone(node.Labels)
		if maps.Copy(selected, set.Spec.Template.Spec.NodeSelector); !maps.Equal(selected, node.Labels) || set.Spec.UpdateStrategy.Type != "OnDelete" {
			t.Errorf("%s does not select %v: %+v", set.Name, node.Labels, set.Spec)
		}
	}

	s.runDriver(t, "atom1", "atom", atomSet)
	s.runDriver(t, "rebel1", "rebel100", rebelSet)
	driver := s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 2, 2)
	if got, want := fmt.Sprint(driver.Status.NodePools, *driver.Status.SMD), "[{"+atomSet+" {1 1 ready}} {"+rebelSet+" {1 1 ready}}] {2 2 ready}"; got != want {
		t.Errorf("status %s, want %s", got, want)
	}
	if got := strings.Join(strings.Fields(s.run(t, s.kubectl, "get", "rblndrivers.rebellions.ai")), " "); !strings.HasPrefix(got, "NAME STATUS READY DESIRED AGE rbln-driver ready 2 2 ") {
		t.Errorf("kubectl prints %s", got)
	}
	s.awaitOneEvent(t, "rbln-driver", "DriverReady")
	s.awaitOneEvent(t, "atom1", "DriverOwnerChanged")
}

func (s poolSite) testPoolRest(t *testing.T) {
	s.awaitQuiet(t)
	s.takeWrites()
	node := &corev1.Node{ObjectMeta: named("atom1")}
	s.patch(t, node, `{"metadata":{"labels":{"feature.node.kubernetes.io/kernel-version.full":"6.8.0-90-generic"}}}`)
	s.patch(t, node, `{"metadata":{"labels":{"feature.node.kubernetes.io/kernel-version.full":null}}}`)
	s.patch(t, &v1alpha1.RBLNDriver{ObjectMeta: named("rbln-driver")}, `{"metadata":{"annotations":{"touched":"yes"}}}`)
	s.awaitQuiet(t)
	if writes := s.takeWrites(); len(writes) > 0 {
		t.Errorf("the controller wrote %v", writes)
	}
}

func (s poolSite) testMissingImage(t *testing.T) {
	s.setDriver(t, `{"version":"3.3.0"}`)
	driver := s.awaitDriver(t, "rbln-driver", "DriverImageNotFound", 0, 2)
	for name, version := range map[string]string{atomSet: "3.3.0", rebelSet: "3.2.2"} {
		set := poolSet(name)
		s.await(t, set, func() bool { return strings.Contains(set.Spec.Template.Spec.Containers[0].Image, ":"+version+"-") })
	}
	s.await(t, driver, func() bool {
		return slices.ContainsFunc(driver.Status.WaitingNodes, func(n v1alpha1.WaitingNode) bool {
			return n.Name == "rebel1" && n.State == "pool-blocked" && strings.Contains(n.Message, "rebel100/rbln-driver:3.3.0-")
		})
	})
	s.awaitOneEvent(t, "rbln-driver", "DriverImageNotFound")
	s.setDriver(t, `{"version":"3.2.2"}`)
	s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 2, 2)
}

func (s poolSite) testRefusedDriver(t *testing.T) {
	s.setDriver(t, `{"nodeSelector":{"rebellions.ai/npu.driver.owner":"x"}}`)
	s.awaitDriver(t, "rbln-driver", "InvalidSpec", 2, 2)
	s.awaitSets(t, atomSet, rebelSet, smdSet)
	s.setDriver(t, `{"nodeSelector":null,"tolerations":[{"key":"no spaces"}]}`)
	if driver := s.awaitDriver(t, "rbln-driver", "Error", 2, 2); !meta.IsStatusConditionTrue(driver.Status.Conditions, "Error") {
		t.Errorf("conditions %v", driver.Status.Conditions)
	}
	s.awaitOneEvent(t, "rbln-driver", "DriverInstallFailed")
	s.setDriver(t, `{"tolerations":null}`)
	s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 2, 2)
}

func (s poolSite) testTaintedPool(t *testing.T) {
	s.patch(t, &corev1.Node{ObjectMeta: named("rebel1")}, `{"spec":{"taints":[{"key":"repair","effect":"NoExecute"}]}}`)
	must(t, s.DeleteAllOf(t.Context(), &corev1.Pod{}, client.InNamespace(namespace), client.MatchingFields{"spec.nodeName": "rebel1"}, client.GracePeriodSeconds(0)))
	driver := s.awaitDriver(t, "rbln-driver", "DriverPoolNotReady", 1, 2)
	s.await(t, driver, func() bool {
		waiting := driver.Status.WaitingNodes
		return len(waiting) == 1 && waiting[0].State == "unschedulable" && strings.Contains(waiting[0].Message, "repair:NoExecute")
	})
	s.awaitSets(t, atomSet, rebelSet, smdSet)

	s.setSpec(t, `{"podDefaults":{"tolerations":[{"key":"repair","operator":"Exists"}]}}`)
	for _, set := range []*appsv1.DaemonSet{poolSet(rebelSet), poolSet(smdSet)} {
		s.await(t, set, func() bool { return set.Spec.Template.Spec.Tolerations[0].Key == "repair" })
	}
	s.runDriver(t, "rebel1", "rebel100", rebelSet)
	s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 2, 2)
}

func (s poolSite) testOverlap(t *testing.T) {
	drivers := map[string]*v1alpha1.RBLNDriver{}
	for _, name := range []string{"a", "b"} {
		drivers[name] = &v1alpha1.RBLNDriver{ObjectMeta: named(name), Spec: v1alpha1.RBLNDriverSpec{
			Registry: s.registry, Version: "3.2.2", NodeSelector: map[string]string{name: "yes"},
		}}
		must(t, s.Create(t.Context(), drivers[name]))
		s.awaitDriver(t, name, "AllDriverPoolsReady", 0, 0)
	}
	s.patch(t, &corev1.Node{ObjectMeta: named("atom1")}, `{"metadata":{"labels":{"a":"yes","b":"yes"}}}`)
	s.awaitDriver(t, "a", "ConflictingNodeSelector", 0, 0)
	s.awaitDriver(t, "b", "ConflictingNodeSelector", 0, 0)
	s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 2, 2)
	s.awaitOneEvent(t, "a", "ConflictingNodeSelector")

	must(t, s.Delete(t.Context(), drivers["a"]))
	s.awaitLabel(t, "atom1", "npu.driver.owner", "b")
	s.await(t, poolSet("b-atom"+poolSuffix), exists)
	s.awaitDriver(t, "b", "DriverPoolNotReady", 0, 1)
	s.awaitSets(t, rebelSet, smdSet)

	must(t, s.Delete(t.Context(), drivers["b"]))
	s.awaitSets(t, atomSet, rebelSet, smdSet)
	s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 2, 2)
}

func (s poolSite) testPoolNameTaken(t *testing.T) {
	s.addBareNode(t, "arm", "6.8.0-90-generic.aarch64", bareStatus("atom", v1alpha1.DriverFromNowhere))
	driver := s.awaitDriver(t, "rbln-driver", "DriverImageNotFound", 2, 3)
	node := s.awaitLabel(t, "arm", "npu.driver.owner", "rbln-driver")
	if pool := node.Labels[driverpool.NodePoolLabel]; len(driver.Status.NodePools) != 3 || !strings.Contains(pool, "aarch64") {
		t.Errorf("pool %s among %v", pool, driver.Status.NodePools)
	}
	must(t, s.Delete(t.Context(), node))
	s.awaitDriver(t, "rbln-driver", "AllDriverPoolsReady", 2, 2)
}

// reinstall skips the clean-up and leaves the nodes with wrong labels. No garbage collector runs here, so the DaemonSets stay too.
func (s poolSite) reinstall(t *testing.T) {
	helm, err := tools.Helm(t.Context())
	must(t, err)
	s.run(t, helm, "uninstall", "rbln-npu-operator", "-n", namespace, "--no-hooks")
	s.report(t, "former", bareStatus("atom", v1alpha1.DriverFromNowhere)) // its host driver is removed meanwhile
	s.patch(t, &corev1.Node{ObjectMeta: named("atom1")}, `{"metadata":{"labels":{"rebellions.ai/npu.driver.owner":"gone",
		"rebellions.ai/npu.driver.pool":"old","rebellions.ai/npu.deploy.driver":"paused-for-driver-upgrade","rebellions.ai/npu-driver-upgrade-state":"upgrade-failed"}}}`)
	s.patch(t, &corev1.Node{ObjectMeta: named("own")}, `{"metadata":{"labels":{"rebellions.ai/npu.driver.owner":"rbln-driver",
		"rebellions.ai/npu.driver.pool":"atom`+poolSuffix+`","rebellions.ai/npu.deploy.driver":"true"}}}`)
	s.helm(t, "install", s.values()...)
}
