package configs

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

type row = kmsg.DescribeConfigsResponseResourceConfig

// describe serves DescribeConfigs. Version 1 adds sources and synonyms, 3 types and help.
// A resource that is named twice is answered once, which bounds the reply by what exists.
func (s service) describe(c *api.Call, req *kmsg.DescribeConfigsRequest, resp *kmsg.DescribeConfigsResponse) api.Completion {
	extension, extended := configwire.Get[configwire.Request](&req.UnknownTags)
	d := description{
		snapshot: s.host.Config().Current(), topics: map[*config.Values][]row{},
		synonyms: req.IncludeSynonyms, help: req.IncludeDocumentation, origins: extended,
	}
	seen := map[resource]bool{}
	for _, asked := range req.Resources {
		r := resource{asked.ResourceType, asked.ResourceName}
		if seen[r] {
			continue
		}
		seen[r] = true
		result := kmsg.NewDescribeConfigsResponseResource()
		result.ResourceType, result.ResourceName = r.kind, r.name
		e, err := s.entity(c, kernel.DescribeConfigs, r)
		if err == nil && e.Kind == sdk.TopicEntity {
			err = s.checkTopic(e.Name)
		}
		if result.ErrorCode, result.ErrorMessage = api.Explain(err); err == nil {
			result.Configs = only(asked.ConfigNames, d.rows(r, e))
		}
		resp.Resources = append(resp.Resources, result)
	}
	if !extension.History {
		return nil
	}
	return func(ctx context.Context) { configwire.Put(&resp.UnknownTags, s.history(ctx, c)) }
}

func (s service) checkTopic(name string) error {
	if s.host.Image().Topic(name) != nil {
		return nil
	}
	return cmp.Or(kernel.CheckTopicName(name), error(kerr.UnknownTopicOrPartition))
}

// only keeps the named rows. Naming none means all, as in Kafka.
func only(names []string, rows []row) []row {
	if len(names) == 0 {
		return rows
	}
	return slices.DeleteFunc(slices.Clone(rows), func(r row) bool { return !slices.Contains(names, r.Name) })
}

// A description turns entities into rows, for one request.
type description struct {
	snapshot                *config.Snapshot
	synonyms, help, origins bool
	// topics lets the many topics without config of their own share their rows.
	topics map[*config.Values][]row
}

func (d description) rows(r resource, e sdk.Entity) []row {
	values := d.snapshot.Of(e)
	if rows, ok := d.topics[values]; ok {
		return rows
	}
	var rows []row
	for _, entry := range values.Describe() {
		switch {
		case r.kind == kmsg.ConfigResourceTypeBrokerLogger:
			if entry.Name == logLevelKey {
				logger := d.row(config.Entry{Name: rootLogger, Value: new(strings.ToUpper(*entry.Value)), Type: entry.Type})
				logger.Source = kmsg.ConfigSourceDynamicBrokerLoggerConfig
				rows = append(rows, logger)
			}
		case e.Name != "" || d.origins:
			rows = append(rows, d.row(entry))
		case entry.Source == config.SourceDynamicDefault:
			// Of the cluster's defaults, Kafka describes only those that were set.
			entry.Layers = slices.DeleteFunc(entry.Layers, func(l config.Layer) bool { return l.Source != entry.Source })
			rows = append(rows, d.row(entry))
		}
	}
	if e.Kind == sdk.TopicEntity {
		d.topics[values] = rows
	}
	return rows
}

func (d description) row(e config.Entry) row {
	r := kmsg.NewDescribeConfigsResponseResourceConfig()
	r.Name, r.Value, r.Source, r.IsSensitive = e.Name, e.Value, kmsg.ConfigSource(e.Source), e.Secret
	r.IsDefault, r.ReadOnly = e.Source == config.SourceDefault, e.ReadOnly
	r.ConfigType, _ = kmsg.ParseConfigType(e.Type)
	if d.help {
		r.Documentation = &e.Help
	}
	if !d.synonyms {
		return r
	}
	for _, l := range e.Layers {
		synonym := kmsg.NewDescribeConfigsResponseResourceConfigConfigSynonym()
		synonym.Name, synonym.Value, synonym.Source = l.Name, l.Value, kmsg.ConfigSource(l.Source)
		if d.origins {
			configwire.Put(&synonym.UnknownTags, configwire.Origin(l.Origin))
		}
		r.ConfigSynonyms = append(r.ConfigSynonyms, synonym)
	}
	return r
}
