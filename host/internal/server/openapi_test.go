package server

import (
	"fmt"
	"maps"
	"net/http"
	"path"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/go-json-experiment/json"
	"go.yaml.in/yaml/v3"

	"github.com/sealhost/sealhost/host/api"
	"github.com/sealhost/sealhost/host/internal/access"
)

type schema struct {
	Ref        string `yaml:"$ref"`
	Type       string
	Enum       []string
	Required   []string
	Properties map[string]*schema
	Items      *schema
}

type response struct {
	Ref     string `yaml:"$ref"`
	Headers map[string]struct{}
	Content map[string]struct{ Schema *schema }
}

type document struct {
	Paths map[string]map[string]struct {
		Summary    string
		Parameters []struct{ Name, In string }
		Security   []map[string][]string
		Responses  map[string]response
	}
	Components struct {
		Responses map[string]response
		Schemas   map[string]*schema
	}
}

var spec = sync.OnceValue(func() (d document) {
	if err := yaml.Unmarshal(openAPI, &d); err != nil {
		panic(err)
	}
	return d
})

// conforms returns an error unless the file allows this answer to the request.
func conforms(req *http.Request, a answer) error {
	for template, methods := range spec().Paths {
		pattern := "^(/api)?" + regexp.MustCompile(`\{\w+\}`).ReplaceAllString(template, "[^/]+") + "$"
		operation, listed := methods[strings.ToLower(req.Method)]
		if !listed || !regexp.MustCompile(pattern).MatchString(req.URL.EscapedPath()) {
			continue
		}
		want, listed := operation.Responses[strconv.Itoa(a.status)]
		if want.Ref != "" {
			want = spec().Components.Responses[path.Base(want.Ref)]
		}
		mediaType, _, _ := strings.Cut(a.header.Get("Content-Type"), ";")
		content, typed := want.Content[mediaType]
		if !listed || !typed {
			return fmt.Errorf("%d with %s is not listed", a.status, mediaType)
		}
		for name := range want.Headers {
			if a.header.Get(name) == "" {
				return fmt.Errorf("%s is missing", name)
			}
		}
		var body any = a.body
		if mediaType == "application/json" {
			body = nil
			if err := json.Unmarshal([]byte(a.body), &body); err != nil {
				return err
			}
		}
		return content.Schema.check(body)
	}
	if a.status != http.StatusNotFound && a.status != http.StatusMethodNotAllowed {
		return fmt.Errorf("the route is not listed")
	}
	return nil
}

func (s *schema) check(value any) error {
	if s.Ref != "" {
		return spec().Components.Schemas[path.Base(s.Ref)].check(value)
	}
	kinds := map[string]reflect.Kind{
		"object": reflect.Map, "array": reflect.Slice, "string": reflect.String, "integer": reflect.Float64, "boolean": reflect.Bool,
	}
	if (s.Type != "" && reflect.ValueOf(value).Kind() != kinds[s.Type]) || (s.Enum != nil && !slices.Contains(s.Enum, fmt.Sprint(value))) {
		return fmt.Errorf("%v is no %s %v", value, s.Type, s.Enum)
	}
	items, _ := value.([]any)
	for _, item := range items {
		if err := s.Items.check(item); err != nil {
			return err
		}
	}
	members, _ := value.(map[string]any)
	for _, name := range s.Required {
		if _, ok := members[name]; !ok {
			return fmt.Errorf("%s is missing", name)
		}
	}
	for name, member := range members {
		if s.Properties != nil && s.Properties[name] == nil {
			return fmt.Errorf("%s is not listed", name)
		} else if s.Properties != nil {
			if err := s.Properties[name].check(member); err != nil {
				return fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	return nil
}

func TestOpenAPIListsExactlyTheRoutes(t *testing.T) {
	routes := (&Server{}).routes()
	for _, rt := range routes {
		operation, listed := spec().Paths[rt.Path][strings.ToLower(rt.Method)]
		var params []string
		for _, param := range operation.Parameters {
			if param.In == "query" {
				params = append(params, param.Name)
			}
		}
		if slices.Sort(params); !slices.Equal(params, slices.Sorted(slices.Values(rt.params))) {
			t.Errorf("%s %s is listed with the parameters %v", rt.Method, rt.Path, params)
		}
		if !listed || (len(operation.Security) > 0) != (rt.needs[0] != access.Public) {
			t.Errorf("%s %s: listed %v, with the security %v", rt.Method, rt.Path, listed, operation.Security)
		}
	}
	operations := 0
	for _, methods := range spec().Paths {
		operations += len(methods)
	}
	if operations != len(routes) {
		t.Errorf("%d operations for %d routes", operations, len(routes))
	}
	for name, body := range map[string]reflect.Type{
		"SignRequest": reflect.TypeFor[api.SignRequest](), "CertifyRequest": reflect.TypeFor[api.CertifyRequest](),
		"WindowRequest": reflect.TypeFor[api.WindowRequest](), "KeyChange": reflect.TypeFor[api.KeyChange](),
	} {
		var members []string
		for _, field := range reflect.VisibleFields(body) {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				members = append(members, name)
			}
		}
		if slices.Sort(members); !slices.Equal(members, slices.Sorted(maps.Keys(spec().Components.Schemas[name].Properties))) {
			t.Errorf("%s has the members %v", name, members)
		}
	}
}
