package driverpool

import (
	"errors"
	"fmt"
	"path"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"rbln-npu-operator/pkg/apis/v1beta1"
	"rbln-npu-operator/pkg/internal/control/config"
)

// The driver image binds drives for Rebellions Direct Storage (RDS), and wipes them as it does so. A node's drives are part
// of its platform, so a pod never has any but those that are listed for its node: when the list changes, the node leaves its pool.

const (
	// rdsVariable turns the binding on. If rdsFile is then missing or empty, the image binds every drive that looks unused.
	rdsVariable = "RBLN_RDS_BINDING"
	rdsFile     = "/etc/rebellions/rblnfs-bind.conf"
	// rdsAnnotation has the content of rdsFile.
	rdsAnnotation = "rebellions.ai/rds-binding"
	// rdsLineVariable has the same content. Unlike an annotation it cannot change, so the start script checks the file against it.
	rdsLineVariable = "EXPECTED_RDS_BINDING"
	rdsFamily       = "rebel100"
)

// checkBinding runs before the image's entry point. The kubelet writes an empty file for a pod that has lost its annotation.
const checkBinding = `read -r line < ` + rdsFile + `
if [ -z "$line" ] || [ "$line" != "$` + rdsLineVariable + `" ]; then
  echo "The pod's annotation ` + rdsAnnotation + ` has been changed, so no drive is bound. Delete the pod." >&2
  exit 1
fi
`

// drivesOf returns the addresses that a node's driver is to bind, separated by spaces. The error says why a labelled node has none.
func drivesOf(rds *v1beta1.RDS, node *corev1.Node, family string) (string, error) {
	if !rds.Enabled || !strings.EqualFold(node.Labels[config.RDSLabel], "true") {
		return "", nil
	}
	if family != rdsFamily {
		return "", fmt.Errorf("no drive is bound, because RDS needs NPUs of the family %s: remove the label %s", rdsFamily, config.RDSLabel)
	}
	drives := config.RDSDrives(rds, node.Name)
	if len(drives) == 0 {
		return "", errors.New("no drive is bound, because rds.deviceSelection lists none: list them, or remove the label " + config.RDSLabel)
	}
	return strings.Join(drives, " "), nil
}

// addRDS makes a driver pod bind these drives.
func addRDS(template *corev1.PodTemplateSpec, drives string) {
	const volume = "rds-binding"
	line := `TARGET_BDFS="` + drives + `"`
	template.Annotations[rdsAnnotation] = line + "\n"
	pod := &template.Spec
	pod.Volumes = append(pod.Volumes, corev1.Volume{Name: volume, VolumeSource: corev1.VolumeSource{
		DownwardAPI: &corev1.DownwardAPIVolumeSource{Items: []corev1.DownwardAPIVolumeFile{{
			Path: path.Base(rdsFile), FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.annotations['" + rdsAnnotation + "']"},
		}}},
	}})
	initStep, container := &pod.InitContainers[0], &pod.Containers[0]
	initStep.Env = append(initStep.Env, corev1.EnvVar{Name: "DRIVER_RDS", Value: "true"})
	container.Env = append(container.Env, corev1.EnvVar{Name: rdsVariable, Value: "enabled"}, corev1.EnvVar{Name: rdsLineVariable, Value: line})
	script := &container.Command[len(container.Command)-1]
	*script = checkBinding + *script
	container.VolumeMounts = append(container.VolumeMounts,
		corev1.VolumeMount{Name: volume, MountPath: rdsFile, SubPath: path.Base(rdsFile), ReadOnly: true})
}
