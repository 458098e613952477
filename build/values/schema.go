package main

import (
	"fmt"
	"reflect"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// schema is the part of JSON Schema draft 7 that we use. Helm 3.9 knows no later draft.
type schema struct {
	Schema      string             `json:"$schema,omitempty"`
	Ref         string             `json:"$ref,omitempty"`
	Description string             `json:"description,omitempty"`
	Type        []string           `json:"type,omitempty"`
	Enum        []any              `json:"enum,omitempty"`
	Pattern     string             `json:"pattern,omitempty"`
	Minimum     *int               `json:"minimum,omitempty"`
	Maximum     *int               `json:"maximum,omitempty"`
	Items       *schema            `json:"items,omitempty"`
	Properties  map[string]*schema `json:"properties,omitempty"`
	// Additional is false or a schema.
	Additional  any                `json:"additionalProperties,omitempty"`
	Definitions map[string]*schema `json:"definitions,omitempty"`
}

// of allows null beside its types, since an empty value means the default.
func of(types ...string) *schema { return &schema{Type: append(types, "null")} }

func ref(name string) *schema { return &schema{Ref: "#/definitions/" + name} }

func object(properties map[string]*schema) *schema {
	return &schema{Type: of("object").Type, Properties: properties, Additional: false}
}

func listOf(item *schema) *schema { return &schema{Type: of("array").Type, Items: item} }

func mapOf(value *schema) *schema { return &schema{Type: of("object").Type, Additional: value} }

func oneOf(values string) *schema {
	s := &schema{}
	for value := range strings.SplitSeq(values, "|") {
		s.Enum = append(s.Enum, value)
	}
	s.Enum = append(s.Enum, "", nil)
	return s
}

// A key without @type gets its type from its name, or else from its default.
var (
	byName = map[string]string{
		"tag": "text", "pullPolicy": "pullPolicy", "imagePullSecrets": "names", "env": "env",
		"labels": "strings", "annotations": "strings", "nodeSelector": "strings", "additionalLabels": "strings",
		"tolerations": "tolerations", "affinity": "affinity", "securityContext": "securityContext",
		"resources": "resources", "requests": "amounts", "limits": "amounts",
	}
	byTag = map[string]string{"!!str": "string", "!!bool": "boolean", "!!int": "count"}
)

// definitions returns the named types. Those that take a number for text leave it to the templates,
// whose refusal names the fix.
func definitions() map[string]*schema {
	scalar, whole := of("string", "number", "boolean"), of("integer", "string").Type
	variable := fromGo(reflect.TypeFor[corev1.EnvVar]())
	variable.Properties["value"] = scalar
	reference := object(map[string]*schema{"name": of("string")})
	reference.Type = []string{"string", "object"}
	security := fromGo(reflect.TypeFor[corev1.PodSecurityContext]())
	security.Properties["runAsNonRoot"] = ref("boolean")
	boolean := oneOf("true|false|True|False|TRUE|FALSE")
	boolean.Enum = append([]any{true, false}, boolean.Enum...)
	shape := object(map[string]*schema{
		"npus": of("number", "string"), "product": of("string"), "family": of("string"), "name": of("string"),
		"nics": of("number", "string"), "nicClass": of("string"), "rdma": ref("boolean"),
	})
	shape.Type = []string{"number", "string", "object"}
	strategy := object(map[string]*schema{
		"type":          oneOf("RollingUpdate|OnDelete"),
		"rollingUpdate": object(map[string]*schema{"maxUnavailable": ref("share"), "maxSurge": ref("share")}),
	})
	return map[string]*schema{
		"any": {}, "string": of("string"), "text": of("string", "number"), "boolean": boolean, "list": of("array"),
		"count":      {Type: whole, Pattern: `^[0-9]{0,9}$`, Minimum: new(0), Maximum: new(999_999_999)},
		"port":       {Type: whole, Pattern: `^(-?[0-9]+)?$`, Maximum: new(65535)},
		"share":      {Type: whole, Pattern: `^([0-9]+|(100|[0-9]{1,2})%)?$`, Minimum: new(0)},
		"level":      {Type: whole, Pattern: `^((?i:panic|error|warn|warning|info|debug|trace)|[0-9]{1,3})?$`, Minimum: new(0), Maximum: new(127)},
		"name":       {Type: of("string").Type, Pattern: `^([a-z0-9]([-a-z0-9]{0,38}[a-z0-9])?)?$`},
		"pullPolicy": oneOf("Always|IfNotPresent|Never"),
		"image":      object(map[string]*schema{"registry": of("string"), "repository": of("string"), "tag": ref("text"), "pullPolicy": ref("pullPolicy")}),
		"names":      listOf(&schema{Type: []string{"string"}}),
		"references": listOf(reference),
		"namespaces": listOf(ref("text")),
		"shapes":     listOf(shape),
		"drives":     listOf(object(map[string]*schema{"nodeName": {Type: []string{"string"}}, "targetBDFs": ref("names")})),
		"strings":    mapOf(scalar),
		"env":        listOf(variable),
		"amounts":    mapOf(&schema{Type: of("string", "number").Type, Pattern: `^(([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]+)?)?$`, Minimum: new(0)}),
		"resources":  object(map[string]*schema{"requests": ref("amounts"), "limits": ref("amounts")}),

		"tolerations":     fromGo(reflect.TypeFor[[]corev1.Toleration]()),
		"affinity":        fromGo(reflect.TypeFor[corev1.Affinity]()),
		"securityContext": security,
		"updateStrategy":  strategy,
	}
}

// fromGo describes one of Kubernetes' own types.
func fromGo(t reflect.Type) *schema {
	switch t.Kind() {
	case reflect.Pointer:
		return fromGo(t.Elem())
	case reflect.Slice:
		return listOf(fromGo(t.Elem()))
	case reflect.Map:
		return mapOf(fromGo(t.Elem()))
	case reflect.String:
		return of("string")
	case reflect.Bool:
		return of("boolean")
	case reflect.Struct:
		if t.Name() == "Quantity" {
			return ref("text")
		}
		properties := map[string]*schema{}
		for _, field := range reflect.VisibleFields(t) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" {
				properties[name] = fromGo(field.Type)
			}
		}
		return object(properties)
	default:
		return of("integer")
	}
}

func rootSchema(top key) (*schema, error) {
	known := definitions()
	root, err := schemaOf(top, known)
	if err != nil {
		return nil, err
	}
	// An instance takes the driver's own keys.
	instance := object(map[string]*schema{})
	for _, name := range []string{"nodeSelector", "image", "imagePullSecrets", "smd", "manager", "tolerations", "annotations", "env", "priorityClassName", "resources"} {
		instance.Properties[name] = root.Properties["driver"].Properties[name]
	}
	known["instances"] = mapOf(instance)
	// Helm adds this to the values of a chart that is another's dependency.
	root.Properties["global"] = ref("any")
	// A parent chart turns its dependency on and off with this key, which Helm then passes on.
	root.Properties["enabled"] = ref("boolean")
	root.Schema, root.Definitions = "http://json-schema.org/draft-07/schema#", known
	return root, nil
}

func schemaOf(k key, known map[string]*schema) (s *schema, err error) {
	switch kind := k.kind; {
	case strings.Contains(kind, "|"):
		s = oneOf(kind)
	case known[kind] != nil || kind == "instances":
		s = ref(kind)
	case kind != "":
		return nil, fmt.Errorf("%s: there is no @type %s", k.path, kind)
	case byName[k.name] != "":
		s = ref(byName[k.name])
	case len(k.children) > 0:
		s = object(map[string]*schema{})
		for _, child := range k.children {
			if s.Properties[child.name], err = schemaOf(child, known); err != nil {
				return nil, err
			}
		}
	case byTag[k.node.Tag] != "":
		s = ref(byTag[k.node.Tag])
	case k.name == "image":
		s = ref("image")
	default:
		return nil, fmt.Errorf("%s: its default does not tell its type: add a comment with @type", k.path)
	}
	s.Description = k.description
	if k.unused != "" {
		s.Description = "No effect: " + k.unused + "."
	}
	return s, nil
}
