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
	// ends is true of an init container that is not a sidecar.
	ends, sidecar bool
	need          int
	npus          []int
}

// divide shares out a pod's NPUs of one resource. Containers that run at the same time get different NPUs,
// and an init container borrows those of the containers that start after it.
func divide(pod *corev1.Pod, resource corev1.ResourceName, total int) (shares []*share) {
	for order, container := range containersOf(pod) {
		isInit := order < len(pod.Spec.InitContainers)
		sidecar := isInit && ptr.Deref(container.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
		if need := int(npusOf(container, resource)); need > 0 {
			shares = append(shares, &share{container: container, order: order, ends: isInit && !sidecar, sidecar: sidecar, need: need})
		}
	}
	slices.SortStableFunc(shares, func(a, b *share) int { return cmp.Or(cmp.Compare(a.turn(), b.turn()), cmp.Compare(b.need, a.need)) })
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

// turn says who chooses first. Whole blocks go before other sizes, which would break them up. Init containers
// go last, because the pod's total always leaves them enough beside the sidecars.
func (s *share) turn() int {
	switch {
	case s.ends:
		return 2
	case !s.isBlock():
		return 1
	}
	return 0
}

func (s *share) isBlock() bool { return bits.OnesCount(uint(s.need)) == 1 }

// runsBeside takes a share that has had its turn.
func (s *share) runsBeside(earlier *share) bool {
	if s.ends {
		return earlier.sidecar && earlier.order < s.order
	}
	return true
}

// choose prefers an aligned run. A sidecar takes the last, which leaves the first and largest block to init containers.
func (s *share) choose(taken []bool) []int {
	var free []int
	for npu := range taken {
		if !taken[npu] {
			free = append(free, npu)
		}
	}
	var runs [][]int
	for i := 0; s.isBlock() && i+s.need <= len(free); i++ {
		if run := free[i : i+s.need]; run[0]%s.need == 0 && run[s.need-1] == run[0]+s.need-1 {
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
