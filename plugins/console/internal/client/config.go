package client

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

// A Setting is one key of an entity. Value is nil if it has none, or is a secret.
type Setting struct {
	Name     string  `json:"name"`
	Value    *string `json:"value"`
	Type     string  `json:"type"`
	Help     string  `json:"help"`
	Source   string  `json:"source"`
	Secret   bool    `json:"secret"`
	ReadOnly bool    `json:"read_only"`
	// Own says that the value is set on the entity itself.
	Own bool `json:"own"`
	// Layers are the places that give the key a value, the one in force first.
	Layers []Layer `json:"layers"`
}

// A Layer is a key's value in one place, where the key may have another name.
type Layer struct {
	Source string  `json:"source"`
	Name   string  `json:"name"`
	Value  *string `json:"value"`
	Origin string  `json:"origin,omitempty"`
}

// The layers' names, highest first.
const (
	SourceTopic   = "topic"
	SourceBroker  = "broker"
	SourceCluster = "cluster"
	SourceStatic  = "static"
	SourceDefault = "default"
)

func sourceName(s kmsg.ConfigSource) string {
	switch s {
	case kmsg.ConfigSourceDynamicTopicConfig:
		return SourceTopic
	case kmsg.ConfigSourceDynamicBrokerConfig:
		return SourceBroker
	case kmsg.ConfigSourceDynamicDefaultBrokerConfig:
		return SourceCluster
	case kmsg.ConfigSourceStaticBrokerConfig:
		return SourceStatic
	}
	return SourceDefault
}

// A resource is an entity as Kafka's config requests name it, with the broker that serves it.
type resource struct {
	kind   kmsg.ConfigResourceType
	source string // of the keys that are set on it
	via    kmsg.Requestor
}

func (c *Client) resourceOf(e sdk.Entity) (resource, error) {
	switch {
	case e.Kind == sdk.TopicEntity:
		return resource{kmsg.ConfigResourceTypeTopic, SourceTopic, c.local()}, nil
	case e.Kind != sdk.BrokerEntity || e.Name == "":
		return resource{kmsg.ConfigResourceTypeBroker, SourceCluster, c.local()}, nil
	}
	id, err := strconv.ParseInt(e.Name, 10, 32)
	if err != nil {
		return resource{}, Invalid("%.40q is not a broker id.", e.Name)
	}
	return resource{kmsg.ConfigResourceTypeBroker, SourceBroker, c.Broker(int32(id))}, nil
}

// Config returns every key of a topic, a broker or the cluster, in order of name.
func (c *Client) Config(ctx context.Context, e sdk.Entity) ([]Setting, error) {
	r, err := c.resourceOf(e)
	if err != nil {
		return nil, err
	}
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.Resources = []kmsg.DescribeConfigsRequestResource{{ResourceType: r.kind, ResourceName: e.Name}}
	req.IncludeSynonyms, req.IncludeDocumentation = true, true
	configwire.Put(&req.UnknownTags, configwire.Request{})
	resp, err := req.RequestWith(ctx, r.via)
	if err != nil {
		return nil, err
	}
	var settings []Setting
	for _, described := range resp.Resources {
		if err := Check(described.ErrorCode, described.ErrorMessage); err != nil {
			return nil, err
		}
		for _, row := range described.Configs {
			settings = append(settings, settingOf(row, r.source))
		}
	}
	slices.SortFunc(settings, func(a, b Setting) int { return cmp.Compare(a.Name, b.Name) })
	return settings, nil
}

func settingOf(row kmsg.DescribeConfigsResponseResourceConfig, own string) Setting {
	s := Setting{
		Name: row.Name, Value: row.Value, Type: strings.ToLower(row.ConfigType.String()), Source: sourceName(row.Source),
		Secret: row.IsSensitive, ReadOnly: row.ReadOnly, Layers: []Layer{},
	}
	if row.Documentation != nil {
		s.Help = *row.Documentation
	}
	for _, synonym := range row.ConfigSynonyms {
		origin, _ := configwire.Get[configwire.Origin](&synonym.UnknownTags)
		layer := Layer{sourceName(synonym.Source), synonym.Name, synonym.Value, string(origin)}
		s.Layers = append(s.Layers, layer)
		s.Own = s.Own || layer.Source == own && layer.Name == s.Name
	}
	return s
}

// An Edit sets some keys of an entity, and takes others off it.
type Edit struct {
	Set   map[string]string `json:"set,omitempty"`
	Unset []string          `json:"unset,omitempty"`
}

// Alter applies an edit, or only has it validated and reviewed. It returns the reviewers' warnings.
func (c *Client) Alter(ctx context.Context, e sdk.Entity, edit Edit, validateOnly bool) ([]string, error) {
	r, err := c.resourceOf(e)
	if err != nil {
		return nil, err
	}
	row := kmsg.IncrementalAlterConfigsRequestResource{ResourceType: r.kind, ResourceName: e.Name}
	for _, key := range slices.Sorted(maps.Keys(edit.Set)) {
		row.Configs = append(row.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: new(edit.Set[key])})
	}
	for _, key := range edit.Unset {
		row.Configs = append(row.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources, req.ValidateOnly = append(req.Resources, row), validateOnly
	return alter(ctx, r.via, req, configwire.Request{})
}

// Restore puts an entity's config back as a change left it or found it, or only has that validated and reviewed.
func (c *Client) Restore(ctx context.Context, e sdk.Entity, restore configwire.Restore, validateOnly bool) ([]string, error) {
	r, err := c.resourceOf(e)
	if err != nil {
		return nil, err
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.ValidateOnly = validateOnly
	return alter(ctx, r.via, req, configwire.Request{Restore: &restore})
}

func alter(ctx context.Context, via kmsg.Requestor, req *kmsg.IncrementalAlterConfigsRequest, extension configwire.Request) ([]string, error) {
	configwire.Put(&req.UnknownTags, extension)
	resp, err := req.RequestWith(ctx, via)
	if err != nil {
		return nil, err
	}
	err = checkEach(resp.Resources, func(r kmsg.IncrementalAlterConfigsResponseResource) error { return Check(r.ErrorCode, r.ErrorMessage) })
	if err != nil {
		return nil, err
	}
	answer, err := answerOf(&resp.UnknownTags)
	return answer.Warnings, err
}

// History returns the changes that the caller may see, oldest first.
func (c *Client) History(ctx context.Context) ([]configwire.Revision, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	configwire.Put(&req.UnknownTags, configwire.Request{History: true})
	resp, err := req.RequestWith(ctx, c.local())
	if err != nil {
		return nil, err
	}
	answer, err := answerOf(&resp.UnknownTags)
	return answer.History, err
}

func answerOf(tags *kmsg.Tags) (configwire.Response, error) {
	answer, ok := configwire.Get[configwire.Response](tags)
	if !ok {
		return answer, api.Errorf(kerr.UnsupportedVersion, "That broker does not run Klamm.")
	}
	return answer, Check(answer.ErrorCode, &answer.ErrorMessage)
}
