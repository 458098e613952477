package kubelet

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/podresources/v1"

	"rbln-npu-operator/pkg/internal/rbln"
)

const (
	listTimeout = 5 * time.Second
	// maxAnswer is far above the answer of a node with 250 pods and hundreds of CPUs.
	maxAnswer = 64 << 20
)

// PodResources is the directory of the kubelet's PodResources socket.
type PodResources string

// Container has the devices of one container. Init containers are never listed.
type Container struct {
	Namespace, Pod, Name string
	// Resources has the device plugins' IDs by resource name, and Claimed the DRA device names by driver.
	Resources, Claimed map[string][]string
}

// NPUs returns the container's NPUs, by the names that their plugin gave them.
func (c Container) NPUs(draDriver string) []string {
	names := slices.Clone(c.Claimed[draDriver])
	for resource, ids := range c.Resources {
		if rbln.HasPrefix(resource) {
			names = append(names, ids...)
		}
	}
	return names
}

// List returns the containers of the kubelet's pods.
func (dir PodResources) List(ctx context.Context) ([]Container, error) {
	conn, err := grpc.NewClient("unix://"+filepath.Join(string(dir), "kubelet.sock"), grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	list, err := api.NewPodResourcesListerClient(conn).List(ctx, &api.ListPodResourcesRequest{}, grpc.MaxCallRecvMsgSize(maxAnswer))
	if err != nil {
		return nil, fmt.Errorf("ask the kubelet which pods have devices; if this lasts, check devicePlugin.kubeletPodResourcesDirectoryPath (%s): %w", dir, err)
	}
	var containers []Container
	for _, pod := range list.PodResources {
		for _, listed := range pod.Containers {
			c := Container{Namespace: pod.Namespace, Pod: pod.Name, Name: listed.Name, Resources: map[string][]string{}, Claimed: map[string][]string{}}
			for _, devices := range listed.Devices { // a resource has an entry for each NUMA node, or each device
				c.Resources[devices.ResourceName] = append(c.Resources[devices.ResourceName], devices.DeviceIds...)
			}
			for _, claim := range listed.DynamicResources {
				for _, device := range claim.ClaimResources {
					c.Claimed[device.DriverName] = append(c.Claimed[device.DriverName], device.DeviceName)
				}
			}
			containers = append(containers, c)
		}
	}
	return containers, nil
}
