package cluster

import corev1 "k8s.io/api/core/v1"

// UpgradeTaint is the key of the NoSchedule taint that closes a node for a driver upgrade. A cordon
// would not do: an administrator's cordon of a cordoned node leaves no trace, so we could lift theirs.
const UpgradeTaint = "rebellions.ai/npu-driver-upgrade"

// UpgradeToleration belongs on every pod that an upgrade needs in order to finish.
var UpgradeToleration = corev1.Toleration{Key: UpgradeTaint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoSchedule}
