package dra

import (
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"rbln-npu-operator/pkg/internal/node/ledger"
)

// cacheLag is far longer than the cache of pods takes to show a pod that the kubelet has.
const cacheLag = time.Minute

// reservationRecheck keeps pods that can never start from using up the agent's requests to the API server.
const reservationRecheck = 30 * time.Second

// podStates remembers, for each pod, what the cache of pods does not show. It is safe for concurrent use.
type podStates struct {
	mu     sync.Mutex
	byUID  map[types.UID]*podState
	unseen map[types.UID]unseenPod
}

type podState struct {
	// claims has, by name, the claims that were read from the API server. An allocation cannot change while
	// the claim is reserved for the pod. A claim that is not reserved for the pod is nil.
	claims map[string]*ledger.Record
	// unreservedAt is when a claim was last found not to be reserved. A pod that was bound by hand gets its reservations later.
	unreservedAt time.Time
	lastStart    *containerStart
}

// unseenPod is a pod that a prepare has read, and that the cache may not have yet.
type unseenPod struct {
	pod    *corev1.Pod
	readAt time.Time
}

func newPodStates() *podStates {
	return &podStates{byUID: map[types.UID]*podState{}, unseen: map[types.UID]unseenPod{}}
}

// of returns a pod's state, which it creates if need be. The caller holds s.mu.
func (s *podStates) of(uid types.UID) *podState {
	if s.byUID[uid] == nil {
		s.byUID[uid] = &podState{claims: map[string]*ledger.Record{}}
	}
	return s.byUID[uid]
}

func (s *podStates) claim(uid types.UID, name string) (record *ledger.Record, known bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.of(uid)
	record, known = state.claims[name]
	recheckIsDue := record == nil && time.Since(state.unreservedAt) >= reservationRecheck
	return record, known && !recheckIsDue
}

func (s *podStates) setClaim(uid types.UID, name string, record *ledger.Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := s.of(uid)
	state.claims[name] = record
	if record == nil {
		state.unreservedAt = time.Now()
	}
}

// forgetUnreserved drops the claims that were not reserved for the pod, so that they are read again.
func (s *podStates) forgetUnreserved(uid types.UID) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.of(uid).claims, func(_ string, record *ledger.Record) bool { return record == nil })
}

func (s *podStates) lastStart(uid types.UID) *containerStart {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.of(uid).lastStart
}

func (s *podStates) setLastStart(uid types.UID, start containerStart) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.of(uid).lastStart = &start
}

// expect includes a pod in the plans before the cache shows it.
func (s *podStates) expect(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unseen[pod.UID] = unseenPod{pod, time.Now()}
}

// stopExpecting is for the pods of a claim that has been unprepared, which the cache may never show.
func (s *podStates) stopExpecting(namespace, claim string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.unseen, func(_ types.UID, unseen unseenPod) bool {
		return unseen.pod.Namespace == namespace && slices.Contains(claimNames(unseen.pod), claim)
	})
}

// pods returns the cached pods and the expected ones, and forgets all others. It lists the cache with the
// lock held: with an older list, it would forget a pod that has only just come.
func (s *podStates) pods(listCache func() []*corev1.Pod) []*corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	all, exists := listCache(), map[types.UID]bool{}
	for _, pod := range all {
		exists[pod.UID] = true
	}
	for uid, unseen := range s.unseen {
		if exists[uid] || time.Since(unseen.readAt) > cacheLag {
			delete(s.unseen, uid)
			continue
		}
		all = append(all, unseen.pod)
		exists[uid] = true
	}
	maps.DeleteFunc(s.byUID, func(uid types.UID, _ *podState) bool { return !exists[uid] })
	return all
}
