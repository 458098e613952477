package dra

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/packing"
	"rbln-npu-operator/tests/bench/figure"
	"rbln-npu-operator/tests/sim"
)

const (
	traceNodes = 10
	traceLoad  = 0.8
	// meanMinutes is a job's mean duration.
	meanMinutes = 60.0
	// A job requests CPU and memory in proportion to its chips. These are the shares of a node that 32 chips come with.
	cpuShare, memoryShare = 0.75, 0.5
)

// A mix has each job size as often as it occurs in twenty jobs.
var (
	mostlySmall = []int{1, 1, 1, 1, 1, 1, 2, 2, 2, 2, 4, 4, 4, 4, 8, 8, 8, 16, 16, 32}
	// largeModels has no middle sizes to fill the gaps, and more jobs that need half a node or all of it.
	largeModels = []int{1, 1, 1, 1, 1, 1, 1, 1, 4, 4, 4, 4, 8, 8, 16, 16, 16, 16, 32, 32}
)

type job struct {
	size              int
	arrival, duration float64

	node  int
	chips npu.Set
	end   float64
}

func jobTrace(mix []int, length int, seed uint64) []job {
	random, total := rand.New(rand.NewPCG(seed, 1)), 0
	for _, size := range mix {
		total += size
	}
	gap := meanMinutes * float64(total) / float64(len(mix)) / (traceLoad * traceNodes * 32)
	jobs, now := make([]job, length), 0.0
	for i := range jobs {
		now += random.ExpFloat64() * gap
		jobs[i] = job{size: mix[random.IntN(len(mix))], arrival: now, duration: random.ExpFloat64() * meanMinutes}
	}
	return jobs
}

// outcome counts the jobs of several chips and those placed closest, and lists every job's wait.
type outcome struct {
	several, closest int
	waits            []float64
}

func (o outcome) mean() float64 {
	sum := 0.0
	for _, wait := range o.waits {
		sum += wait
	}
	return sum / float64(len(o.waits))
}

func (o outcome) percentile95() float64 {
	return slices.Sorted(slices.Values(o.waits))[len(o.waits)*95/100]
}

func (o outcome) String() string {
	return fmt.Sprintf("%.1f%% closest, waits of %.1f min (mean) and %.1f min (95th percentile)",
		100*float64(o.closest)/float64(o.several), o.mean(), o.percentile95())
}

// route is a way to ask for chips.
type route struct {
	place  placer
	packed bool
}

// preferences returns the sum of the weights that a pod's preferred node affinity gives each node.
func (s *server) preferences(packed bool) (sums [traceNodes]int64) {
	if !packed {
		return sums
	}
	pod := &corev1.Pod{}
	packing.Add(pod)
	terms, err := nodeaffinity.NewPreferredSchedulingTerms(pod.Spec.Affinity.NodeAffinity.PreferredDuringSchedulingIgnoredDuringExecution)
	s.must(err)
	for node := range sums {
		labels := map[string]string{packing.TierLabel: strconv.Itoa(node % packing.Tiers)}
		sums[node] = terms.Score(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
	}
	return sums
}

// score is that of kube-scheduler's default profile for a node that would have so many chips in use: NodeResourcesFit
// with LeastAllocated, NodeResourcesBalancedAllocation, and NodeAffinity with a weight of 2. The profile's other plugins
// give all nodes the same score, since the jobs have no Service and every node has their image.
func score(chips int, preference, highestPreference int64) int64 {
	cpu, memory := cpuShare*float64(chips)/32, memoryShare*float64(chips)/32
	leastAllocated := (int64(100*(1-cpu)) + int64(100*(1-memory))) / 2
	balanced := int64(100 * (1 - math.Abs(cpu-memory)/2))
	return leastAllocated + balanced + 2*(100*preference/max(highestPreference, 1))
}

// replay schedules as kube-scheduler does: each waiting job is tried, oldest first, when chips come free, and goes to the
// node with the highest score among those that it fits on.
func (s *server) replay(arrivals []job, r route) (o outcome) {
	random, preferences := rand.New(rand.NewPCG(2, 2)), s.preferences(r.packed)
	var busy [traceNodes]npu.Set
	var waiting, running []job
	start := func(j job, now float64, nodes []int) bool {
		var offers []job
		var highest int64
		for _, j.node = range nodes {
			if len(s.devices)-len(busy[j.node]) < j.size {
				continue
			}
			if j.chips = r.place(busy[j.node], j.size); len(j.chips) > 0 {
				offers, highest = append(offers, j), max(highest, preferences[j.node])
			}
		}
		if len(offers) == 0 {
			return false
		}
		scoreOf := func(offer job) int64 { return score(len(busy[offer.node])+j.size, preferences[offer.node], highest) }
		j = slices.MaxFunc(offers, func(a, b job) int { return cmp.Compare(scoreOf(a), scoreOf(b)) })
		if len(j.chips) != j.size || j.chips.Overlaps(busy[j.node]) {
			s.Fatalf("a job of %d got %s, with %s in use", j.size, j.chips, busy[j.node])
		}
		j.end, busy[j.node] = now+j.duration, busy[j.node].Union(j.chips)
		running, o.waits = append(running, j), append(o.waits, now-j.arrival)
		if j.size > 1 {
			o.several++
			if s.closest(j.chips) {
				o.closest++
			}
		}
		return true
	}
	for len(arrivals)+len(running) > 0 {
		slices.SortFunc(running, func(a, b job) int { return cmp.Compare(a.end, b.end) })
		if len(running) == 0 || (len(arrivals) > 0 && arrivals[0].arrival < running[0].end) {
			if j := arrivals[0]; !start(j, j.arrival, random.Perm(traceNodes)) {
				waiting = append(waiting, j)
			}
			arrivals = arrivals[1:]
			continue
		}
		done := running[0]
		running, busy[done.node] = running[1:], busy[done.node].Without(done.chips)
		waiting = slices.DeleteFunc(waiting, func(j job) bool { return start(j, done.end, []int{done.node}) })
	}
	if len(waiting) > 0 {
		s.Fatalf("%d jobs never ran", len(waiting))
	}
	return o
}

// remembering spares the allocator the questions that it has answered before.
func remembering(place placer) placer {
	answers := map[string]npu.Set{}
	return func(busy npu.Set, size int) npu.Set {
		question := fmt.Sprint([]npu.Address(busy), size)
		if _, known := answers[question]; !known {
			answers[question] = place(busy, size)
		}
		return answers[question]
	}
}

func TestShapesAreClosestWherePlainCountsAreNot(t *testing.T) {
	s, jobs := newServer(t, sim.CA25x8()), jobTrace(mostlySmall, 100, 1)
	if o := s.replay(jobs, route{remembering(s.byShape), true}); o.closest != o.several {
		t.Errorf("shapes: %s", o)
	}
	if o := s.replay(jobs, route{remembering(s.byCount), false}); o.closest == o.several {
		t.Errorf("plain counts: %s, so the trace proves nothing", o)
	}
}

func TestPackedJobsWaitLess(t *testing.T) {
	s, jobs := newServer(t, sim.CA25x8()), jobTrace(mostlySmall, 300, 1)
	shapes := remembering(s.byShape)
	if packed, spread := s.replay(jobs, route{shapes, true}), s.replay(jobs, route{shapes, false}); packed.mean() > spread.mean()/2 {
		t.Errorf("packed: %s; not packed: %s", packed, spread)
	}
}

func BenchmarkTrace(b *testing.B) {
	const jobs, seeds = 5000, 5
	s := newServer(b, sim.CA25x8())
	limits, counts := remembering(s.byLimits), remembering(s.byCount)
	for b.Loop() {
		for _, mix := range [][]int{mostlySmall, largeModels} {
			replayAll := func(r route) (all outcome, means []float64) {
				for seed := range uint64(seeds) {
					o := s.replay(jobTrace(mix, jobs, seed+1), r)
					all = outcome{all.several + o.several, all.closest + o.closest, append(all.waits, o.waits...)}
					means = append(means, o.mean())
				}
				return all, means
			}
			packed, means := replayAll(route{limits, true})
			spread, _ := replayAll(route{limits, false})
			plain, _ := replayAll(route{counts, false})
			plugin, _ := replayAll(route{s.byDevicePlugin, false})
			figure.Figure{
				Work:     fmt.Sprintf("%d x %d jobs of the sizes %v on %d nodes of 32 chips, at %.0f%% load", seeds, jobs, mix, traceNodes, 100*traceLoad),
				Measured: fmt.Sprintf("shapes and limits, packed: %s; each seed's mean: %.1f", packed, means),
				Baseline: fmt.Sprintf("not packed: %s; plain counts, not packed: %s; device plugin: %s", spread, plain, plugin),
				Target:   "every job on the fewest cards and NUMA nodes, and waits of at most 5 min (mean) and 20 min (95th percentile)",
				Met:      packed.closest == packed.several && packed.mean() <= 5 && packed.percentile95() <= 20,
			}.Print()
		}
	}
}
