package control_test

import (
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"rbln-npu-operator/pkg/apis/v1alpha1"
	"rbln-npu-operator/pkg/apis/v1beta1"
)

// quietRounds allows for one reconciler's work to wake a second, and that one's a third.
const quietRounds = 3

// awaitQuiet is for what must not happen. It wakes the reconcilers, and waits until each has finished a pass
// that began afterwards and none is at work. On a busy machine it takes longer, and proves no less.
func (s *site) awaitQuiet(t *testing.T) {
	t.Helper()
	for range quietRounds {
		since := time.Now()
		woken := s.wakeReconcilers(t)
		eventually(t, func() error { return s.passes.idleAfterPassOf(woken, since) })
	}
}

// wakeReconcilers adds and removes an annotation that nothing reads, and returns the reconcilers that this wakes.
// The events of one kind arrive in order, so they have then seen every earlier change of those kinds.
func (s *site) wakeReconcilers(t *testing.T) (woken []string) {
	t.Helper()
	touch := func(object client.Object) {
		for _, value := range []string{`"yes"`, "null"} {
			patch := client.RawPatch(types.MergePatchType, []byte(`{"metadata":{"annotations":{"example.com/woken":`+value+`}}}`))
			must(t, client.IgnoreNotFound(s.Patch(t.Context(), object, patch)))
		}
	}
	var (
		nodes    corev1.NodeList
		reports  v1alpha1.RBLNNodeList
		policies v1beta1.RBLNClusterPolicyList
	)
	for _, list := range []client.ObjectList{&nodes, &reports, &policies} {
		must(t, s.List(t.Context(), list, client.Limit(1)))
	}
	if len(reports.Items) > 0 {
		touch(&reports.Items[0])
	}
	if len(nodes.Items) > 0 {
		touch(&nodes.Items[0])
		woken = append(woken, "node", "driver-node", "upgrade", "agent-restart")
	}
	if len(policies.Items) > 0 {
		touch(&policies.Items[0])
		woken = append(woken, "clusterpolicy")
	}
	if len(woken) == 0 {
		t.Fatal("there is neither a node nor a policy to wake a reconciler with")
	}
	return woken
}

// passes follows the reconcilers of one controller.
type passes struct {
	mu      sync.Mutex
	running int
	// latest says, by reconciler, when the newest of its finished passes began.
	latest map[string]time.Time
}

func (p *passes) idleAfterPassOf(reconcilers []string, since time.Time) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, name := range reconcilers {
		if p.latest[name].Before(since) {
			return fmt.Errorf("the reconciler %s has made no pass", name)
		}
	}
	if p.running > 0 {
		return fmt.Errorf("%d passes are under way", p.running)
	}
	return nil
}

// passLog learns of passes from controller-runtime's log, in which each pass has a logger of its own.
// The library's metrics would not do: all the controllers of a test process share them.
type passLog struct {
	passes     *passes
	reconciler string
	began      time.Time
}

func (l *passLog) Init(logr.RuntimeInfo)        {}
func (l *passLog) Enabled(int) bool             { return true }
func (l *passLog) WithName(string) logr.LogSink { return l }

func (l *passLog) WithValues(pairs ...any) logr.LogSink {
	derived := &passLog{passes: l.passes, reconciler: l.reconciler}
	if len(pairs) >= 2 && pairs[0] == "controller" {
		derived.reconciler = fmt.Sprint(pairs[1])
	}
	return derived
}

func (l *passLog) Error(_ error, message string, _ ...any) { l.Info(0, message) }

func (l *passLog) Info(_ int, message string, _ ...any) {
	l.passes.mu.Lock()
	defer l.passes.mu.Unlock()
	switch {
	case message == "Reconciling":
		l.began = time.Now()
		l.passes.running++
	case message == "Reconcile successful", message == "Reconciler error", strings.HasPrefix(message, "Reconcile done"):
		l.passes.running--
		if l.began.After(l.passes.latest[l.reconciler]) {
			l.passes.latest[l.reconciler] = l.began
		}
	}
}
