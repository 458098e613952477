package metrics

import (
	"slices"
	"strings"

	"rbln-npu-operator/pkg/internal/npu"
	"rbln-npu-operator/pkg/internal/prose"
)

// maxFaultReason keeps a driver's words from making a label too long to send in a page.
const maxFaultReason = 200

var cardFaults = describe("rbln_card_faulty_chips",
	"The faulty chips of a card that has any, without those that are drained and have no pod.",
	"card", "sid", "name", "reason", "namespace", "pod", "holders")

// cardFault names the faulty chips of one card that concern one tenant. The namespace is empty if no pod is hurt.
type cardFault struct{ card, namespace string }

// addCardFaults adds one series for each card that needs attention, or one for each namespace whose pods are on its faulty
// chips, so that no tenant is told of another's pods. The label "holders" lists those pods, and the others name one chip.
func (s *scrape) addCardFaults(chips []Chip, users map[npu.Address]User) {
	faulty, hurtsPods := map[string]int{}, map[string]bool{}
	byFault := map[cardFault][]Chip{}
	for _, chip := range chips {
		user := users[chip.Address]
		if planned := chip.OutOfService && user.Pod == ""; chip.State != Faulty || planned {
			continue
		}
		fault := cardFault{card: chip.Card()}
		if user.Pod != "" {
			fault.namespace, hurtsPods[fault.card] = user.Namespace, true
		}
		faulty[fault.card]++
		byFault[fault] = append(byFault[fault], chip)
	}
	for fault, concerned := range byFault {
		if fault.namespace == "" && hurtsPods[fault.card] {
			continue
		}
		var holders []string
		for _, chip := range concerned {
			if user := users[chip.Address]; user.Pod != "" {
				holders = append(holders, user.Namespace+"/"+user.Pod)
			}
		}
		slices.Sort(holders)
		named := concerned[0]
		s.gauge(cardFaults, float64(faulty[fault.card]), named.Product(), fault.card, named.Label, prose.Shorten(named.Problem, maxFaultReason),
			fault.namespace, users[named.Address].Pod, strings.Join(slices.Compact(holders), ", "))
	}
}
