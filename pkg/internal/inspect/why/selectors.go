package why

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/dynamic-resource-allocation/cel"
)

// lookup matches the usual way in which an expression reads a device.
var lookup = regexp.MustCompile(`\bdevice\.(?:driver\b|(attributes|capacity)\[["']([\w.-]+)["']\]\.(\w+)\b\s*(\(?))`)

// selectors evaluates CEL as the scheduler does. A shape of 32 on 1,000 nodes makes a million
// evaluations, so a result is kept for all chips that agree on what the expression reads.
type selectors struct {
	driver   string
	compiled map[string]*selector
	key      []byte
}

type selector struct {
	program              cel.CompilationResult
	attributes, capacity []resourcev1.QualifiedName
	// results caches the outcome by the values that the expression reads. It is nil if these values cannot be told from
	// the expression's text, and then nothing is cached.
	results map[string]selectorResult
}

type selectorResult struct {
	matches bool
	err     error
}

func newSelectors(driver string) *selectors {
	return &selectors{driver: driver, compiled: map[string]*selector{}}
}

// localName spells an attribute's name as the agent publishes it, which is without the driver's domain.
func (s *selectors) localName(name string) resourcev1.QualifiedName {
	if domain, id, _ := strings.Cut(name, "/"); domain == s.driver {
		name = id
	}
	return resourcev1.QualifiedName(name)
}

func (s *selectors) compile(expression string) *selector {
	if known := s.compiled[expression]; known != nil {
		return known
	}
	compiler := cel.GetCompiler(cel.Features{EnableConsumableCapacity: true, EnableListTypeAttributes: true})
	made := &selector{program: compiler.CompileCELExpression(expression, cel.Options{DisableCostEstimation: true})}
	s.compiled[expression] = made
	lookups := lookup.FindAllStringSubmatch(expression, -1)
	for _, found := range lookups {
		field, domain, id, parenthesis := found[1], found[2], found[3], found[4]
		switch name := s.localName(domain + "/" + id); {
		case parenthesis != "": // The expression calls a method of the whole map, such as exists, so it may read anything.
			return made
		case field == "attributes":
			made.attributes = append(made.attributes, name)
		case field == "capacity":
			made.capacity = append(made.capacity, name)
		}
	}
	// Results can be cached only if the pattern has recognised every use of the device.
	if len(lookups) == strings.Count(expression, "device") {
		made.results = map[string]selectorResult{}
	}
	return made
}

func (s *selectors) evaluate(ctx context.Context, expression string, c *chip) selectorResult {
	compiled := s.compile(expression)
	if compiled.program.Error != nil {
		return selectorResult{err: compiled.program.Error}
	}
	s.key = s.key[:0]
	for _, name := range compiled.attributes {
		s.key = append(appendValue(s.key, c.Attributes[name]), 0)
	}
	for _, name := range compiled.capacity {
		if capacity, found := c.Capacity[name]; found {
			s.key = strconv.AppendInt(s.key, capacity.Value.Value(), 10)
		}
		s.key = append(s.key, 0)
	}
	r, known := compiled.results[string(s.key)]
	if !known {
		r.matches, _, r.err = compiled.program.DeviceMatches(ctx, cel.Device{
			Driver: s.driver, AllowMultipleAllocations: c.AllowMultipleAllocations, Attributes: c.Attributes,
			Capacity: c.Capacity,
		})
		if compiled.results != nil {
			compiled.results[string(s.key)] = r
		}
	}
	return r
}

// appendValue appends an attribute's value to text, or nothing if the attribute is absent. It handles only numbers,
// strings and booleans, because the agent publishes no other types.
func appendValue(text []byte, attribute resourcev1.DeviceAttribute) []byte {
	switch {
	case attribute.IntValue != nil:
		return strconv.AppendInt(text, *attribute.IntValue, 10)
	case attribute.BoolValue != nil:
		return strconv.AppendBool(text, *attribute.BoolValue)
	case attribute.StringValue != nil:
		return append(append(append(text, '"'), *attribute.StringValue...), '"')
	}
	return text
}

// valuesRead shows what an expression finds on some chips, so that a typing error stands out.
func (s *selectors) valuesRead(expression string, chips []*chip) (lines []string) {
	add := func(name resourcev1.QualifiedName, value func(*chip) string) {
		const most = 4
		var values []string
		seen := map[string]bool{"": true}
		for _, c := range chips {
			if text := value(c); !seen[text] {
				seen[text] = true
				values = append(values, text)
			}
		}
		if len(values) > most {
			values = append(values[:most], "...")
		}
		if len(values) > 0 {
			lines = append(lines, fmt.Sprintf("Its NPUs have %s %s", name, strings.Join(values, ", ")))
		}
	}
	compiled := s.compile(expression)
	for _, name := range compiled.attributes {
		add(name, func(c *chip) string { return string(appendValue(nil, c.Attributes[name])) })
	}
	for _, name := range compiled.capacity {
		add(name, func(c *chip) string {
			if capacity, found := c.Capacity[name]; found {
				return capacity.Value.String()
			}
			return ""
		})
	}
	return lines
}
