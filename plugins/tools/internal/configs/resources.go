package configs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/suggest"
)

const offsetsTopic = "__consumer_offsets"

type row = kmsg.DescribeConfigsResponseResourceConfig

// resourceType returns how requests name the part's type, and the source of what is set on it.
func (p part) resourceType(name string) (kmsg.ConfigResourceType, kmsg.ConfigSource) {
	switch {
	case p.kind == topics:
		return kmsg.ConfigResourceTypeTopic, kmsg.ConfigSourceDynamicTopicConfig
	case p.kind == brokerLoggers:
		return kmsg.ConfigResourceTypeBrokerLogger, kmsg.ConfigSourceDynamicBrokerLoggerConfig
	case p.kind == groups:
		return kmsg.ConfigResourceTypeGroupConfig, kmsg.ConfigSourceGroupConfig
	case p.kind == clientMetrics:
		return kmsg.ConfigResourceTypeClientMetrics, kmsg.ConfigSourceClientMetricsConfig
	case name == "":
		return kmsg.ConfigResourceTypeBroker, kmsg.ConfigSourceDynamicDefaultBrokerConfig
	}
	return kmsg.ConfigResourceTypeBroker, kmsg.ConfigSourceDynamicBrokerConfig
}

// send routes a request about the named entity. The client's own routing would rebuild the request
// and lose its tagged field.
func (s *session) send(ctx context.Context, kind, name string, req kmsg.Request) (kmsg.Response, error) {
	live, err := s.names(ctx, brokers)
	if err != nil {
		return nil, err
	}
	if (part{kind: kind}).ofBroker() && name != "" {
		if !slices.Contains(live, name) {
			return nil, fmt.Errorf("broker %s is not running, and only it can serve its config; the live brokers are %s", name, strings.Join(live, ", "))
		}
		live = []string{name}
	}
	err = errors.New("the cluster has no live broker")
	for _, broker := range live {
		id, _ := strconv.Atoi(broker)
		var resp kmsg.Response
		if resp, err = s.client.Broker(id).Request(ctx, req); err == nil {
			return resp, nil
		}
		err = fmt.Errorf("broker %d does not answer at the address that it advertises: %w", id, err)
	}
	return nil, err
}

// names lists the entities of a type: of brokers, the live ones.
func (s *session) names(ctx context.Context, kind string) ([]string, error) {
	if kind == groups || kind == clientMetrics {
		return s.configured(ctx, part{kind: kind})
	}
	req := kmsg.NewPtrMetadataRequest()
	if kind != topics {
		req.Topics = []kmsg.MetadataRequestTopic{}
	}
	resp, err := req.RequestWith(ctx, s.client)
	if err != nil {
		return nil, err
	}
	var names []string
	if kind == topics {
		for _, t := range resp.Topics {
			names = append(names, text(t.Topic))
		}
		slices.Sort(names)
		return names, nil
	}
	slices.SortFunc(resp.Brokers, func(a, b kmsg.MetadataResponseBroker) int { return cmp.Compare(a.NodeID, b.NodeID) })
	for _, b := range resp.Brokers {
		names = append(names, strconv.Itoa(int(b.NodeID)))
	}
	return names, nil
}

func (s *session) configured(ctx context.Context, p part) (names []string, err error) {
	kind, _ := p.resourceType("")
	resp, err := (&kmsg.ListConfigResourcesRequest{ResourceTypes: []int8{int8(kind)}}).RequestWith(ctx, s.client)
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("list the config of %s, which only Apache Kafka 4 has: %w", p.kind, err)
	}
	for _, r := range resp.ConfigResources {
		if r.Type == int8(kind) {
			names = append(names, r.Name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// fetch describes entities that one broker can serve: any topics, or one broker.
func (s *session) fetch(ctx context.Context, p part, names []string, origins bool) ([]kmsg.DescribeConfigsResponseResource, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	req.IncludeSynonyms, req.IncludeDocumentation = true, origins
	if origins {
		configwire.Put(&req.UnknownTags, configwire.Request{})
	}
	for _, name := range names {
		r := kmsg.NewDescribeConfigsRequestResource()
		r.ResourceName = name
		r.ResourceType, _ = p.resourceType(name)
		req.Resources = append(req.Resources, r)
	}
	resp, err := s.send(ctx, p.kind, names[0], req)
	if err != nil {
		return nil, err
	}
	return resp.(*kmsg.DescribeConfigsResponse).Resources, nil
}

func (s *session) describe(ctx context.Context, t target, all bool) error {
	if t.isQuota() {
		if err := s.describeQuotas(ctx, t); err != nil || !t.hasCredentials() {
			return err
		}
		return s.describeCredentials(ctx, t)
	}
	p := t[0]
	names, err := s.names(ctx, p.kind)
	switch {
	case err != nil:
		return err
	case p.name != nil && *p.name != "" && p.kind != groups && !slices.Contains(names, *p.name):
		s.printf("The %s '%s' doesn't exist and doesn't have dynamic config.\n", p.singular(), *p.name)
		return fmt.Errorf("there is no %s %q%s", p.singular(), *p.name, suggest.Hint(*p.name, slices.Values(names)))
	case p.name != nil:
		names = []string{*p.name}
	case p.kind == brokers:
		names = append(names, "")
	}
	perRequest := 1
	if p.kind == topics {
		perRequest = 500
	}
	for chunk := range slices.Chunk(names, perRequest) {
		resources, err := s.fetch(ctx, p, chunk, false)
		if err != nil {
			return err
		}
		slices.SortFunc(resources, func(a, b kmsg.DescribeConfigsResponseResource) int {
			return cmp.Compare(a.ResourceName, b.ResourceName)
		})
		for _, r := range resources {
			switch err := clientflags.Error(r.ErrorCode, r.ErrorMessage); {
			case err == nil:
				s.printResource(p, r, all)
			case !errors.Is(err, kerr.UnknownTopicOrPartition): // One that was deleted meanwhile is no failure.
				return fmt.Errorf("describe %s %s: %w", p.singular(), r.ResourceName, err)
			}
		}
	}
	return nil
}

func (s *session) printResource(p part, r kmsg.DescribeConfigsResponseResource, all bool) {
	switch {
	case r.ResourceName == "":
		s.printf("Default configs for brokers in the cluster are:\n")
	case all:
		s.printf("All configs for %s %s are:\n", p.singular(), human.Text(r.ResourceName))
	default:
		s.printf("Dynamic configs for %s %s are:\n", p.singular(), human.Text(r.ResourceName))
	}
	_, own := p.resourceType(r.ResourceName)
	slices.SortFunc(r.Configs, func(a, b row) int { return cmp.Compare(a.Name, b.Name) })
	var entries []entry
	for _, c := range r.Configs {
		if !all && c.Source != own {
			continue
		}
		entries = append(entries, entryOf(c))
		var synonyms []string
		for _, synonym := range c.ConfigSynonyms {
			synonyms = append(synonyms, fmt.Sprintf("%s:%s=%s", sourceName(synonym.Source), synonym.Name, text(synonym.Value)))
		}
		s.printf("  %s=%s sensitive=%t synonyms={%s}\n", c.Name, text(c.Value), c.IsSensitive, strings.Join(synonyms, ", "))
	}
	s.collect(target{{p.kind, &r.ResourceName}}, entries)
}

// sourceName is Java's name for a layer.
func sourceName(source kmsg.ConfigSource) string {
	if source == kmsg.ConfigSourceGroupConfig || source == kmsg.ConfigSourceClientMetricsConfig {
		return "DYNAMIC_" + source.String()
	}
	return source.String()
}

// text prints a missing value as Java does.
func text(value *string) string {
	if value == nil {
		return "null"
	}
	return human.Text(*value)
}

func (s *session) alter(ctx context.Context, t target, e edits) error {
	alter := s.alterResource
	if slices.ContainsFunc(e.keys(), isCredential) {
		alter = s.alterCredentials
	} else if t.isQuota() {
		alter = s.alterQuotas
	}
	err := alter(ctx, t, e)
	if errors.Is(err, kerr.UnknownTopicOrPartition) && *t[0].name == offsetsTopic {
		// A new cluster makes this topic when someone first looks for a group's coordinator.
		if _, err = (&kmsg.FindCoordinatorRequest{CoordinatorKey: "klamm"}).RequestWith(ctx, s.client); err == nil {
			err = alter(ctx, t, e)
		}
	}
	if err != nil {
		return err
	}
	s.result = map[string]any{"entity": t.entity(), "altered": e.keys()}
	p := t[0]
	if client := t.find(clients); client != nil {
		p = *client
	}
	if *p.name == "" {
		s.printf("Completed updating default config for %s in the cluster.\n", p.kind)
	} else {
		s.printf("Completed updating config for %s %s.\n", p.singular(), *p.name)
	}
	return nil
}

func (s *session) alterResource(ctx context.Context, t target, e edits) error {
	r := kmsg.NewIncrementalAlterConfigsRequestResource()
	r.ResourceName = *t[0].name
	r.ResourceType, _ = t[0].resourceType(r.ResourceName)
	for _, name := range slices.Sorted(maps.Keys(e.set)) {
		r.Configs = append(r.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Value: new(e.set[name])})
	}
	for _, name := range e.remove {
		r.Configs = append(r.Configs, kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: name, Op: kmsg.IncrementalAlterConfigOpDelete})
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	req.Resources = append(req.Resources, r)
	configwire.Put(&req.UnknownTags, configwire.Request{})
	resp, err := s.send(ctx, t[0].kind, r.ResourceName, req)
	if err != nil {
		return err
	}
	altered := resp.(*kmsg.IncrementalAlterConfigsResponse)
	for _, result := range altered.Resources {
		if err := clientflags.Error(result.ErrorCode, result.ErrorMessage); err != nil {
			return err
		}
	}
	answer, _ := configwire.Get[configwire.Response](&altered.UnknownTags)
	s.warn(answer.Warnings)
	return nil
}

func (s *session) warn(warnings []string) {
	for _, warning := range warnings {
		fmt.Fprintf(s.err, "Warning: %s\n", human.Text(warning))
	}
}
