package agent_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"rbln-npu-operator/pkg/apis/v1alpha1"
)

// This file plays what the vendor's plugins leave on a node. Chip N is rblnN until a test renames it.

const vendorHook = `"hooks":[{"hookName":"createContainer","path":"/usr/local/bin/rbln-cdi-hook"}]`

func vendorNames(chips ...int) (names []string) {
	for _, chip := range chips {
		names = append(names, fmt.Sprintf("rbln%d", chip))
	}
	return names
}

func (r *rig) write(path, content string) {
	r.t.Helper()
	must(r.t, os.MkdirAll(filepath.Dir(path), 0o755))
	must(r.t, os.WriteFile(path+".new", []byte(content), 0o644))
	must(r.t, os.Rename(path+".new", path))
}

// vendorPlugin binds a pod of that DaemonSet to the node, which selects on these labels.
func (r *rig) vendorPlugin(daemonSet string, selects ...string) *corev1.Pod {
	r.t.Helper()
	pod := r.daemonSetPod(daemonSet, selects...)
	kubelet := &corev1.HostPathVolumeSource{Path: "/var/lib/kubelet/device-plugins"}
	pod.Spec.Volumes = []corev1.Volume{{Name: "kubelet", VolumeSource: corev1.VolumeSource{HostPath: kubelet}}}
	must(r.t, r.Create(r.t.Context(), pod))
	return pod
}

// daemonSetPod describes a pod of that DaemonSet which has no access to the host.
func (r *rig) daemonSetPod(daemonSet string, selects ...string) *corev1.Pod {
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.name, GenerateName: daemonSet + "-", OwnerReferences: []metav1.OwnerReference{
			{APIVersion: "apps/v1", Kind: "DaemonSet", Name: daemonSet, UID: "1", Controller: new(true)},
		}},
		Spec: corev1.PodSpec{NodeName: r.name, TerminationGracePeriodSeconds: new(int64(0)), Containers: []corev1.Container{{Name: "plugin", Image: "none"}}},
	}
	pod.Spec.NodeSelector = map[string]string{}
	for _, label := range selects {
		pod.Spec.NodeSelector[label] = "true"
	}
	return pod
}

// booking is an entry of the kubelet's checkpoint.
type booking struct {
	PodUID, ContainerName, ResourceName string
	DeviceIDs                           map[int][]string
	AllocResp                           []byte
}

func (r *rig) booking(pod *corev1.Pod, ids []string, answer *api.ContainerAllocateResponse) booking {
	data, err := proto.Marshal(answer)
	must(r.t, err)
	return booking{string(pod.UID), "c0", resourceName, map[int][]string{0: ids}, data}
}

// vendorBooking is a container that the vendor's device plugin gave these chips and that group.
func (r *rig) vendorBooking(pod *corev1.Pod, group int, chips ...int) booking {
	answer := &api.ContainerAllocateResponse{Devices: []*api.DeviceSpec{{HostPath: fmt.Sprintf("/dev/rsd%d", group), ContainerPath: "/dev/rsd0"}}}
	for _, name := range vendorNames(chips...) {
		answer.Devices = append(answer.Devices, &api.DeviceSpec{HostPath: "/dev/" + name, ContainerPath: "/dev/" + name})
	}
	return r.booking(pod, vendorNames(chips...), answer)
}

// checkpoint is that of a kubelet with which the vendor's device plugin has registered.
func (r *rig) checkpoint(bookings ...booking) {
	data, err := json.Marshal(bookings)
	must(r.t, err)
	r.write(r.config.DevicePluginsDir+"/kubelet_internal_checkpoint", `{"Data":{"PodDeviceEntries":`+string(data)+`,"RegisteredDevices":{"`+resourceName+`":["rbln0"]}},"Checksum":1}`)
}

// awaitListed waits until the kubelet has all eight chips as healthy, and exactly these under the vendor's IDs.
func (r *rig) awaitListed(aliased ...int) {
	r.t.Helper()
	want := slices.Sorted(slices.Values(append(vendorNames(aliased...), r.deviceNames(allBut(aliased...)...)...)))
	eventually(r.t, func() error {
		var got []string
		for _, device := range r.manager.plugin(resourceName).devices {
			got = append(got, device.ID+strings.TrimPrefix(device.Health, api.Healthy))
		}
		if slices.Sort(got); !slices.Equal(got, want) {
			return fmt.Errorf("the kubelet has %v, want %v", got, want)
		}
		return nil
	})
}

func (r *rig) allocateIDs(ids ...string) (*api.ContainerAllocateResponse, error) {
	response, err := r.manager.plugin(resourceName).client.Allocate(r.t.Context(), &api.AllocateRequest{
		ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: ids}},
	})
	if err != nil {
		return nil, err
	}
	return response.ContainerResponses[0], nil
}

func (r *rig) preStartIDs(ids ...string) error {
	_, err := r.manager.plugin(resourceName).client.PreStartContainer(r.t.Context(), &api.PreStartContainerRequest{DevicesIds: ids})
	return err
}

// vendorClaim allocates chips by the vendor's names, as the scheduler does from the vendor's slice.
func (r *rig) vendorClaim(chips ...int) *claim {
	r.t.Helper()
	return r.claimOf(request{name: "npu", chips: chips, vendors: true})
}

// vendorPrepare returns the answer that the kubelet goes on replaying.
func (r *rig) vendorPrepare(c *claim, group int, chips ...int) (answer prepared) {
	r.t.Helper()
	if group > 0 {
		must(r.t, r.host.CreateGroup(group, r.addresses(chips...)...))
	}
	spec := func(name string, devices ...string) {
		r.write(r.config.CDIDir+"/k8s.npu.rebellions.ai-npu_"+name+".yaml",
			`{"cdiVersion":"0.5.0","kind":"k8s.npu.rebellions.ai/npu","devices":[`+strings.Join(devices, ",")+`]}`)
	}
	var devices []string
	for _, name := range vendorNames(chips...) {
		devices = append(devices, fmt.Sprintf(`{"name":"%s-%s","containerEdits":{"deviceNodes":[{"path":"/dev/%[2]s"},{"path":"/dev/rsd0","hostPath":"/dev/rsd%d"}]}}`, c.UID, name, group))
		answer = append(answer, cdiNames("k8s.npu.rebellions.ai/npu=common", fmt.Sprintf("k8s.npu.rebellions.ai/npu=%s-%s", c.UID, name))...)
	}
	spec("common", `{"name":"common","containerEdits":{`+vendorHook+`}}`)
	spec(string(c.UID), devices...)
	r.write(filepath.Join(r.config.PluginsDir, driverName, "checkpoint.json"), fmt.Sprintf(`{"checksum":1,"v1":{"preparedClaims":{%q:[]}}}`, c.UID))
	return answer
}

func cdiNames(ids ...string) prepared { return prepared{{CdiDeviceIds: ids}} }

func (r *rig) awaitNoSpecs() {
	r.t.Helper()
	r.awaitClean()
	eventually(r.t, func() error {
		if left, _ := filepath.Glob(r.config.CDIDir + "/*"); len(left) > 0 {
			return fmt.Errorf("left behind: %v", left)
		}
		return nil
	})
	r.awaitStatus("no holder", func(s v1alpha1.RBLNNodeStatus) bool { return len(s.Holders) == 0 })
}
