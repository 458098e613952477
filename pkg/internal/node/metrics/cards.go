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

// addCardFaults adds one series for each card that needs attention. The labels name one of its faulty chips, which is
// one that a pod holds if there is any. The label "holders" lists the pods on all of them.
func (s *scrape) addCardFaults(chips []Chip, users map[npu.Address]User) {
	byCard := map[string][]Chip{}
	for _, chip := range chips {
		planned := chip.OutOfService && users[chip.Address].Pod == ""
		if chip.State == Faulty && !planned {
			byCard[chip.Card()] = append(byCard[chip.Card()], chip)
		}
	}
	for card, faulty := range byCard {
		named := faulty[0]
		var holders []string
		for _, chip := range slices.Backward(faulty) {
			if user := users[chip.Address]; user.Pod != "" {
				named, holders = chip, append(holders, user.Namespace+"/"+user.Pod)
			}
		}
		slices.Sort(holders)
		user := users[named.Address]
		s.gauge(cardFaults, float64(len(faulty)), named.Product(), card, named.Label, prose.Shorten(named.Problem, maxFaultReason),
			user.Namespace, user.Pod, strings.Join(slices.Compact(holders), ", "))
	}
}
