package preempt

import (
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"
)

const (
	chipsPerNode = 16
	urgent       = 3
)

func blocksOf(size int) (blocks [][]int) {
	for first := 0; first < chipsPerNode; first += size {
		var block []int
		for chip := range size {
			block = append(block, first+chip)
		}
		blocks = append(blocks, block)
	}
	return blocks
}

func shapeOf(size int) Need  { return Need{Count: size, Blocks: blocksOf(size)} }
func countOf(count int) Need { return Need{Count: count, Blocks: blocksOf(chipsPerNode)} }

// randomNode has up to ten pods. With sharing, a claim may have several pods, and a pod several claims.
func randomNode(random *rand.Rand, sharing bool) Node {
	oneIn := func(n int) bool { return random.IntN(n) == 0 }
	budgets := []*Budget{nil, nil, nil, {Allowed: random.IntN(3)}, {Allowed: random.IntN(3)}}
	var node Node
	for range 1 + random.IntN(10) {
		node.Pods = append(node.Pods, Pod{
			Priority: random.Int32N(urgent+2) - 1, Leaving: oneIn(8), Protected: oneIn(12), Budget: budgets[random.IntN(len(budgets))],
		})
		pods := []int{len(node.Pods) - 1}
		if other := random.IntN(len(node.Pods)); sharing && other != pods[0] && oneIn(3) {
			pods = append(pods, other)
		}
		node.Claims = append(node.Claims, Claim{Pods: pods})
	}
	claim := NoClaim
	for range chipsPerNode {
		if oneIn(2) {
			claim = random.IntN(len(node.Claims)+2) - 2
		}
		node.Chips = append(node.Chips, Chip{Claim: max(claim, NoClaim), Unusable: oneIn(30)})
		if claim >= 0 {
			for _, pod := range node.Claims[claim].Pods {
				node.Pods[pod].Chips++
			}
		}
	}
	return node
}

func holdersOf(node Node, chips ...int) (pods []int) {
	for _, chip := range chips {
		if claim := node.Chips[chip].Claim; claim != NoClaim {
			pods = append(pods, node.Claims[claim].Pods...)
		}
	}
	slices.Sort(pods)
	return slices.Compact(pods)
}

// mayGo reports whether the rules let these pods go together.
func mayGo(node Node, pods []int) bool {
	evictions := map[*Budget]int{}
	for _, index := range pods {
		pod := node.Pods[index]
		if pod.Protected || pod.Priority >= urgent {
			return false
		}
		if pod.Budget != nil && !pod.Leaving {
			evictions[pod.Budget]++
			if evictions[pod.Budget] > pod.Budget.Allowed {
				return false
			}
		}
	}
	return true
}

// cheapestByTrial tries every set of pods for a node with one need, and returns the lowest priority and number of victims.
func cheapestByTrial(node Node) (best Cost, found bool) {
	for set := range uint(1) << len(node.Pods) {
		cost, going := Cost{Priority: nobody}, []int{}
		for rest := set; rest != 0; rest &= rest - 1 {
			index := bits.TrailingZeros(rest)
			going = append(going, index)
			if pod := node.Pods[index]; !pod.Leaving {
				cost.Priority, cost.Pods = max(cost.Priority, int64(pod.Priority)), cost.Pods+1
			}
		}
		if (found && cost.Compare(best) >= 0) || !mayGo(node, going) {
			continue
		}
		stays := func(pod int) bool { return !slices.Contains(going, pod) }
		isTaken := func(chip int) bool {
			return node.Chips[chip].Unusable || slices.ContainsFunc(holdersOf(node, chip), stays)
		}
		for _, block := range node.Needs[0].Blocks {
			if len(slices.DeleteFunc(slices.Clone(block), isTaken)) >= node.Needs[0].Count {
				best, found = cost, true
			}
		}
	}
	return best, found
}

func TestAChoiceKeepsEveryRule(t *testing.T) {
	random, evicting := rand.New(rand.NewPCG(1, 1)), 0
	for range 5000 {
		node := randomNode(random, true)
		for size := 8; size >= 1; size /= 2 {
			switch random.IntN(5) {
			case 0:
				node.Needs = append(node.Needs, shapeOf(size))
			case 1:
				node.Needs = append(node.Needs, countOf(size+random.IntN(size)))
			}
		}
		choice, found := Choose(node, urgent)
		if !found {
			continue
		}
		going := slices.Sorted(slices.Values(slices.Concat(choice.Victims, choice.Leaving)))
		if !slices.Equal(going, holdersOf(node, choice.Chips...)) || !mayGo(node, going) {
			t.Fatalf("%+v does not take exactly the chips' holders, or breaks a rule, on %+v", choice, node)
		}
		if slices.ContainsFunc(choice.Victims, func(pod int) bool { return node.Pods[pod].Leaving }) {
			t.Fatalf("%+v evicts a terminating pod on %+v", choice, node)
		}
		rest := choice.Chips
		for _, need := range node.Needs {
			chips := rest[:need.Count]
			rest = rest[need.Count:]
			holdsAll := func(block []int) bool {
				return !slices.ContainsFunc(chips, func(chip int) bool { return node.Chips[chip].Unusable || !slices.Contains(block, chip) })
			}
			if !slices.ContainsFunc(need.Blocks, holdsAll) {
				t.Fatalf("%v are not usable chips of one block on %+v", chips, node)
			}
		}
		if len(rest) > 0 || len(slices.Compact(slices.Sorted(slices.Values(choice.Chips)))) < len(choice.Chips) {
			t.Fatalf("%v has a chip twice, or too many, on %+v", choice.Chips, node)
		}
		evicting += min(len(choice.Victims), 1)
	}
	if evicting < 500 {
		t.Errorf("only %d cases evicted anybody", evicting)
	}
}

func TestAChoiceIsTheCheapest(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 2))
	for i := range 4000 {
		isShape := i%2 == 0
		node := randomNode(random, isShape)
		node.Needs = []Need{countOf(1 + random.IntN(chipsPerNode))}
		if isShape {
			node.Needs = []Need{shapeOf(1 << random.IntN(5))}
		}
		choice, found := Choose(node, urgent)
		want, possible := cheapestByTrial(node)
		if got := (Cost{Priority: choice.Cost.Priority, Pods: choice.Cost.Pods}); found != possible || got != want {
			t.Fatalf("got %+v (%t), want the cost %+v (%t), on %+v", choice, found, want, possible, node)
		}
	}
}

func TestOfEqualPodsTheSmallestGoes(t *testing.T) {
	node := Node{
		Pods: []Pod{{Chips: 12}, {Chips: 4}}, Claims: []Claim{{Pods: []int{0}}, {Pods: []int{1}}},
		Chips: slices.Concat(slices.Repeat([]Chip{{Claim: 0}}, 12), slices.Repeat([]Chip{{Claim: 1}}, 4)),
	}
	for _, need := range []Need{shapeOf(2), countOf(3)} {
		node.Needs = []Need{need}
		if choice, _ := Choose(node, urgent); !slices.Equal(choice.Victims, []int{1}) {
			t.Errorf("for %d chips the victims are %v", need.Count, choice.Victims)
		}
	}
}

func TestRankPutsPriorityBeforeTheNumberOfPods(t *testing.T) {
	held := func(priorities ...int32) Node {
		node := Node{Needs: []Need{shapeOf(chipsPerNode)}, Chips: slices.Repeat([]Chip{{Claim: NoClaim}}, chipsPerNode)}
		for i, priority := range priorities {
			node.Pods, node.Claims = append(node.Pods, Pod{Priority: priority}), append(node.Claims, Claim{Pods: []int{i}})
			node.Chips[i].Claim = i
		}
		return node
	}
	var order []int
	for _, option := range Rank([]Node{held(2), held(urgent), held(0, 0, 0), held(), held(0, -1)}, urgent) {
		order = append(order, option.Node)
	}
	if want := []int{3, 4, 2, 0}; !slices.Equal(order, want) {
		t.Errorf("the nodes are ranked %v, want %v", order, want)
	}
}
