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
	// results is nil if it is not plain what the expression reads.
	results map[string]result
}

type result struct {
	matches bool
	err     error
}

func newSelectors(driver string) *selectors {
	return &selectors{driver: driver, compiled: map[string]*selector{}}
}

// local spells an attribute's name as the agent publishes it.
func (s *selectors) local(name string) resourcev1.QualifiedName {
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
		switch name := s.local(found[2] + "/" + found[3]); {
		case found[4] != "": // a method of the whole map, such as exists
			return made
		case found[1] == "attributes":
			made.attributes = append(made.attributes, name)
		case found[1] == "capacity":
			made.capacity = append(made.capacity, name)
		}
	}
	if len(lookups) == strings.Count(expression, "device") {
		made.results = map[string]result{}
	}
	return made
}

func (s *selectors) evaluate(ctx context.Context, expression string, c *chip) result {
	compiled := s.compile(expression)
	if compiled.program.Error != nil {
		return result{err: compiled.program.Error}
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
			Driver: s.driver, AllowMultipleAllocations: c.AllowMultipleAllocations, Attributes: c.Attributes, Capacity: c.Capacity,
		})
		if compiled.results != nil {
			compiled.results[string(s.key)] = r
		}
	}
	return r
}

// appendValue adds nothing for an absent attribute. The agent publishes only numbers, texts and booleans.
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
			if v := value(c); !seen[v] {
				seen[v], values = true, append(values, v)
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
