package cloudsim

import (
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Discovery is Google's own description of the Compute Engine API.
type Discovery struct {
	resource
	ServicePath string
	Parameters  map[string]*schema
	Schemas     map[string]*schema
}

type resource struct {
	Resources map[string]resource
	Methods   map[string]*method
}

type method struct {
	ID, Path, HTTPMethod string
	Parameters           map[string]*schema
	Request, Response    *schema
}

type schema struct {
	Ref                                      string `json:"$ref"`
	Type, Format, Pattern, Location, Default string
	Enum                                     []string
	Required, ReadOnly                       bool
	Annotations                              struct{ Required []string }
	Properties                               map[string]*schema
	Items, AdditionalProperties              *schema
}

// ComputeDiscovery reads the document from the SDK's module.
var ComputeDiscovery = sync.OnceValues(func() (*Discovery, error) {
	dir, err := exec.CommandContext(context.Background(), "go", "list", "-m", "-f", "{{.Dir}}", "google.golang.org/api").Output()
	if err != nil {
		return nil, fmt.Errorf("find the module of Google's SDK: %w", err)
	}
	document, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(dir)), "compute", "v1", "compute-api.json"))
	if err != nil {
		return nil, err
	}
	var d Discovery
	return &d, json.Unmarshal(document, &d)
})

// find returns the method with the most literal segments that match, and the path's parameters.
func (d *Discovery) find(verb, path string) (best *method, parameters url.Values) {
	segments := strings.Split(strings.TrimPrefix(path, "/"+d.ServicePath), "/")
	for _, r := range d.Resources {
		for _, m := range r.Methods {
			if m.HTTPMethod != verb || strings.Count(m.Path, "/") != len(segments)-1 {
				continue
			}
			values, fits := url.Values{}, true
			for i, part := range strings.Split(m.Path, "/") {
				if strings.HasPrefix(part, "{") {
					values.Set(strings.Trim(part, "{+}"), segments[i])
				} else if part != segments[i] {
					fits = false
				}
			}
			if fits && (best == nil || len(values) < len(parameters)) {
				best, parameters = m, values
			}
		}
	}
	return best, parameters
}

// Check returns all in which a request departs from the document.
func (d *Discovery) Check(verb string, address *url.URL, body object) (faults []string) {
	m, given := d.find(verb, address.Path)
	if m == nil {
		return []string{"there is no such method"}
	}
	for name, values := range address.Query() {
		if p := m.Parameters[name]; p == nil && d.Parameters[name] == nil || p != nil && p.Location != "query" {
			faults = append(faults, "unknown parameter "+name)
		}
		given[name] = values
	}
	for name, p := range m.Parameters {
		if given.Has(name) && !p.admits(given.Get(name)) || !given.Has(name) && p.Required {
			faults = append(faults, fmt.Sprintf("parameter %s is %q", name, given.Get(name)))
		}
	}
	if (m.Request == nil) != (body == nil) {
		return append(faults, "the body is missing or unwanted")
	} else if body != nil {
		faults = append(faults, d.check(m.Request, body, "body", m.ID)...)
	}
	return faults
}

func (s *schema) admits(value string) bool {
	_, notInteger := strconv.ParseInt(value, 10, 64)
	return (s.Pattern == "" || regexp.MustCompile("^(?:"+s.Pattern+")$").MatchString(value)) && (s.Enum == nil || slices.Contains(s.Enum, value)) &&
		(notInteger == nil || !strings.Contains(s.Format, "int")) && (s.Type != "boolean" || value == "true" || value == "false")
}

// check takes the ID of the method whose request the value is in, or "" for a response.
func (d *Discovery) check(s *schema, value any, at, request string) (faults []string) {
	if s.Ref != "" {
		s = d.Schemas[s.Ref]
	}
	var fits bool
	switch value := value.(type) {
	case string:
		fits = s.Type == "string" && s.admits(value)
	case float64:
		fits = s.Type == "integer" || s.Type == "number"
	case bool:
		fits = s.Type == "boolean"
	case []any:
		if fits = s.Type == "array"; fits {
			for _, item := range value {
				faults = append(faults, d.check(s.Items, item, at+"[]", request)...)
			}
		}
	case object:
		fits = s.Type == "object"
		for key, field := range value {
			property := s.Properties[key]
			if property == nil {
				property = s.AdditionalProperties
			}
			if property == nil || property.ReadOnly && request != "" {
				faults = append(faults, at+"."+key+" is unknown or read-only")
			} else {
				faults = append(faults, d.check(property, field, at+"."+key, request)...)
			}
		}
		for key, property := range s.Properties {
			if value[key] == nil && slices.Contains(property.Annotations.Required, request) {
				faults = append(faults, at+"."+key+" is missing")
			}
		}
	}
	if !fits {
		faults = append(faults, fmt.Sprintf("%s is %s", at, encode(value)))
	}
	return faults
}
