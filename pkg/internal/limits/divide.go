package limits

import (
	"cmp"
	"math/bits"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// share is one container's part of the pod's NPUs, which are numbered from 0.
type share struct {
	container *corev1.Container
	// order is the container's place in the order of starts.
	order int
	// initOnly marks an init container that is not a sidecar, and so ends before the next container starts.
	initOnly, sidecar bool
	need              int
	npus              []int
}

// divide shares out a pod's NPUs of one resource. Containers that run at the same time get different NPUs, and an init
// container borrows the NPUs of the containers that start after it.
func divide(pod *corev1.Pod, resource corev1.ResourceName, total int) (shares []*share) {
	for order, container := range containersOf(pod) {
		isInit := order < len(pod.Spec.InitContainers)
		sidecar := isInit && ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
		if need := int(npusOf(container, resource)); need > 0 {
			shares = append(shares, &share{
				container: container, order: order, initOnly: isInit && !sidecar, sidecar: sidecar, need: need,
			})
		}
	}
	slices.SortStableFunc(shares, func(a, b *share) int {
		return cmp.Or(cmp.Compare(a.choiceOrder(), b.choiceOrder()), cmp.Compare(b.need, a.need))
	})
	for i, s := range shares {
		taken := make([]bool, total)
		for _, earlier := range shares[:i] {
			if s.runsBeside(earlier) {
				for _, npu := range earlier.npus {
					taken[npu] = true
				}
			}
		}
		s.npus = s.choose(taken)
	}
	return shares
}

// choiceOrder ranks the shares: the lowest value chooses its NPUs first. Whole blocks go before other sizes, which
// would break the blocks up. Init containers go last, because the pod's total always leaves them enough NPUs beside the
// sidecars.
func (s *share) choiceOrder() int {
	switch {
	case s.initOnly:
		return 2
	case !s.isBlock():
		return 1
	}
	return 0
}

// isBlock reports whether the share has the size of a block, which is a power of two.
func (s *share) isBlock() bool { return bits.OnesCount(uint(s.need)) == 1 }

// runsBeside reports whether two containers run at the same time, and so need different NPUs. The share earlier must
// come before s in choiceOrder.
func (s *share) runsBeside(earlier *share) bool {
	if s.initOnly {
		return earlier.sidecar && earlier.order < s.order
	}
	return true
}

// choose picks the share's NPUs among the NPUs that are not taken, and prefers an aligned run. A sidecar takes the last
// such run, which leaves the first and largest block to init containers.
func (s *share) choose(taken []bool) []int {
	var free []int
	for npu := range taken {
		if !taken[npu] {
			free = append(free, npu)
		}
	}
	var runs [][]int
	for i := 0; s.isBlock() && i+s.need <= len(free); i++ {
		run := free[i : i+s.need]
		aligned := run[0]%s.need == 0
		contiguous := run[s.need-1] == run[0]+s.need-1
		if aligned && contiguous {
			runs = append(runs, run)
		}
	}
	switch {
	case len(runs) == 0:
		return free[:s.need]
	case s.sidecar:
		return runs[len(runs)-1]
	}
	return runs[0]
}
