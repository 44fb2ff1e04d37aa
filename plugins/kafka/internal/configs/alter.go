package configs

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// An alteration is what either request asks for one resource.
type alteration struct {
	resource
	edits []config.Edit
	err   error
}

func (a *alteration) add(op config.Op, name string, value *string) {
	edit := config.Edit{Op: op, Key: name}
	if value != nil {
		edit.Value = *value
	} else if op != config.Delete {
		a.err = api.Errorf(kerr.InvalidRequest, "Null value not supported for : %.200s", name)
	}
	a.edits = append(a.edits, edit)
}

// replace serves AlterConfigs, which states an entity's whole config.
func (s service) replace(c *api.Call, req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) api.Completion {
	all := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		all[i].resource = resource{r.ResourceType, r.ResourceName}
		for _, key := range r.Configs {
			all[i].add(config.Set, key.Name, key.Value)
		}
		if r.ResourceType == kmsg.ConfigResourceTypeBrokerLogger {
			all[i].err = api.Errorf(kerr.InvalidRequest, "AlterConfigs does not support broker loggers; use IncrementalAlterConfigs")
		}
	}
	return func(ctx context.Context) {
		change := newChange(c, req.ValidateOnly)
		change.Replace = true
		s.alterEach(ctx, c, change, all)
		for _, a := range all {
			result := kmsg.NewAlterConfigsResponseResource()
			result.ResourceType, result.ResourceName = a.kind, a.name
			result.ErrorCode, result.ErrorMessage = api.Explain(a.err)
			resp.Resources = append(resp.Resources, result)
		}
	}
}

// alter serves IncrementalAlterConfigs.
func (s service) alter(c *api.Call, req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) api.Completion {
	all := make([]alteration, len(req.Resources))
	for i, r := range req.Resources {
		all[i].resource = resource{r.ResourceType, r.ResourceName}
		for _, key := range r.Configs {
			all[i].add(config.Op(key.Op), key.Name, key.Value)
		}
	}
	return func(ctx context.Context) {
		var answer configwire.Response
		change := newChange(c, req.ValidateOnly)
		change.Warn = func(warning string) { answer.Warnings = append(answer.Warnings, warning) }
		s.alterEach(ctx, c, change, all)
		for _, a := range all {
			result := kmsg.NewIncrementalAlterConfigsResponseResource()
			result.ResourceType, result.ResourceName = a.kind, a.name
			result.ErrorCode, result.ErrorMessage = api.Explain(a.err)
			resp.Resources = append(resp.Resources, result)
		}
		if extension, extended := configwire.Get[configwire.Request](&req.UnknownTags); extended {
			if extension.Restore != nil {
				report(&answer, s.restore(ctx, c, *extension.Restore, change, &answer.Restored))
			}
			configwire.Put(&resp.UnknownTags, answer)
		}
	}
}

func newChange(c *api.Call, validateOnly bool) config.Change {
	return config.Change{Principal: c.Principal, Note: fmt.Sprintf("from %s, client %.100s", c.Host, c.ClientID), ValidateOnly: validateOnly}
}

// alterEach leaves each resource's outcome in its err. Resources succeed or fail one by one.
func (s service) alterEach(ctx context.Context, c *api.Call, change config.Change, all []alteration) {
	times := map[resource]int{}
	for _, a := range all {
		times[a.resource]++
	}
	for i := range all {
		a := &all[i]
		entity, err := s.entity(c, kernel.AlterConfigs, a.resource)
		switch {
		case err != nil:
			a.err = err
		case times[a.resource] > 1:
			a.err = api.Errorf(kerr.InvalidRequest, "Each resource must appear at most once.")
		case a.err == nil && a.kind == kmsg.ConfigResourceTypeBrokerLogger:
			a.err = asLogLevel(a.edits)
		}
		if a.err == nil {
			change.Entity, change.Edits = entity, a.edits
			a.err = s.host.Config().Alter(ctx, change)
		}
	}
}

// asLogLevel turns edits of the root logger into edits of the key.
func asLogLevel(edits []config.Edit) error {
	for i, e := range edits {
		if e.Key != rootLogger {
			return api.Errorf(kerr.InvalidConfig, "Logger %.200s does not exist! Klamm has one logger, %s", e.Key, rootLogger)
		}
		edits[i].Key = logLevelKey
	}
	return nil
}
