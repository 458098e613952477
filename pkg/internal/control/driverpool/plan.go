package driverpool

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// maxPools limits one driver's DaemonSets, since nodes report what their pools are made from.
const maxPools = 64

// obstacle says why a pool's DaemonSet is neither created nor updated.
type obstacle struct{ reason, message string }

// plan is what to do about the DaemonSets of one driver.
type plan struct {
	apply, remove []*appsv1.DaemonSet
	// pools lists the pools that have or may get a DaemonSet.
	pools   []pool
	blocked map[pool]obstacle
	// note says what kept the registry check from being complete.
	note string
}

// admit picks the pools that get a DaemonSet: first the pools that already have a DaemonSet, then the largest.
func (b daemonSetBuilder) admit(nodes map[pool]count, live map[string]*appsv1.DaemonSet) plan {
	seniority := func(p pool) int {
		set := live[poolSetName(b.driver.Name, p.name)]
		if set != nil && set.Annotations[platformAnnotation] == p.platform.String() {
			return 0
		}
		return 1
	}
	result := plan{blocked: map[pool]obstacle{}}
	byPriority := func(x, y pool) int {
		return cmp.Or(
			seniority(x)-seniority(y),
			int(nodes[y].desired-nodes[x].desired),
			cmp.Compare(x.platform.String(), y.platform.String()),
			cmp.Compare(x.name, y.name),
		)
	}
	for _, p := range slices.SortedFunc(maps.Keys(nodes), byPriority) {
		switch {
		case p.name == "":
		case len(result.pools) == maxPools:
			result.blocked[p] = obstacle{reasonTooManyPools, fmt.Sprintf(
				"pool %s is beyond the limit of %d pools: use fewer kernels, or split the nodes between RBLNDrivers", p.name, maxPools)}
		case slices.ContainsFunc(result.pools, func(other pool) bool { return other.name == p.name }):
			// The pool's nodes take another pool name once they see the DaemonSet.
			result.blocked[p] = obstacle{reasonPoolNotReady, "pool " + p.name + " is being renamed"}
		default:
			result.pools = append(result.pools, p)
		}
	}
	slices.SortFunc(result.pools, func(x, y pool) int { return cmp.Compare(x.name, y.name) })
	return result
}

// plan decides for a valid driver. live holds the namespace's DaemonSets, and check returns the status of images.
func (b daemonSetBuilder) plan(
	nodes map[pool]count, live map[string]*appsv1.DaemonSet, check func(images []string) map[string]imageStatus,
) plan {
	result := b.admit(nodes, live)
	var images []string
	for _, p := range result.pools {
		if image := driverImage(&b.driver.Spec, p.platform); image.validate() == nil {
			images = append(images, image.String())
		}
	}
	imageStatuses := check(images)

	needed := map[string]bool{smdSetName(b.driver.Name): len(result.pools) > 0}
	for _, p := range result.pools {
		set, image := b.driverSet(p.name, p.platform), driverImage(&b.driver.Spec, p.platform)
		needed[set.Name] = true
		imageStatus := imageStatuses[image.String()]
		result.note = cmp.Or(result.note, imageStatus.note)
		switch invalid, nameConflict := image.validate(), b.nameConflict(live[set.Name]); {
		case invalid != nil:
			result.blocked[p] = obstacle{reasonPoolNotReady, fmt.Sprintf("pool %s: %v", p.name, invalid)}
		case nameConflict != obstacle{}:
			result.blocked[p] = nameConflict
		case imageStatus.missing:
			result.blocked[p] = obstacle{reasonImageNotFound, fmt.Sprintf(
				"pool %s needs %s, which the registry does not have: push it or choose another version", p.name, image)}
		case imageStatus.pending:
			result.blocked[p] = obstacle{reasonPoolNotReady, "asking the registry for " + image.String()}
		default:
			result.apply = append(result.apply, set)
		}
	}
	// RSMD waits for a driver of its own version, so it moves only when a pool does.
	if smd := b.smdSet(); len(result.apply) > 0 {
		if nameConflict := b.nameConflict(live[smd.Name]); nameConflict == (obstacle{}) {
			result.apply = append(result.apply, smd)
		} else {
			result.blocked[pool{}] = nameConflict
		}
	}
	for _, name := range slices.Sorted(maps.Keys(live)) {
		if set := live[name]; b.isMine(set) && set.DeletionTimestamp == nil && !needed[name] {
			result.remove = append(result.remove, set)
		}
	}
	return result
}

// isMine says whether a DaemonSet belongs to this RBLNDriver, or was left by an earlier RBLNDriver of the same name.
func (b daemonSetBuilder) isMine(set *appsv1.DaemonSet) bool {
	if set.Labels[InstanceLabel] != b.driver.Name {
		return false
	}
	owner := metav1.GetControllerOf(set)
	if owner == nil {
		return true
	}
	return owner.Kind == "RBLNDriver" && owner.Name == b.driver.Name
}

func (b daemonSetBuilder) nameConflict(set *appsv1.DaemonSet) obstacle {
	switch {
	case set == nil:
		return obstacle{}
	case !b.isMine(set):
		return obstacle{reasonError, "DaemonSet " + set.Name + " belongs to something else: delete it, or rename the RBLNDriver"}
	case set.DeletionTimestamp != nil:
		return obstacle{reasonPoolNotReady, "an earlier DaemonSet " + set.Name + " is being deleted"}
	default:
		return obstacle{}
	}
}
