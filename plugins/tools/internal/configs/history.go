package configs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"text/tabwriter"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/sdk"
)

var errNoHistory = errors.New("this broker keeps no config history: that needs Klamm")

func answerOf(tags *kmsg.Tags) (configwire.Response, error) {
	answer, ok := configwire.Get[configwire.Response](tags)
	if !ok {
		return answer, errNoHistory
	}
	return answer, clientflags.Error(answer.ErrorCode, &answer.ErrorMessage)
}

func (s *session) revisions(ctx context.Context) ([]configwire.Revision, error) {
	req := kmsg.NewPtrDescribeConfigsRequest()
	configwire.Put(&req.UnknownTags, configwire.Request{History: true})
	resp, err := s.send(ctx, brokers, "", req)
	if err != nil {
		return nil, err
	}
	answer, err := answerOf(&resp.(*kmsg.DescribeConfigsResponse).UnknownTags)
	return answer.History, err
}

func (s *session) history(ctx context.Context, t target) error {
	history, err := s.revisions(ctx)
	if err != nil {
		return err
	}
	history = slices.DeleteFunc(history, func(r configwire.Revision) bool { return !t.selects(r.Entity) })
	if len(history) == 0 {
		s.printf("No change is recorded.\n")
	}
	s.printRevisions(history)
	s.result = append([]configwire.Revision{}, history...)
	return nil
}

func (s *session) printRevisions(history []configwire.Revision) {
	value := func(v *string) string {
		switch {
		case v == nil:
			return "(not set)"
		case *v == "":
			return "(empty)"
		}
		return human.Text(*v)
	}
	for _, r := range history {
		s.printf("Change %d to %s at %s by %s", r.Number, human.Text(r.Entity.String()), r.Time.Format(time.RFC3339), human.Text(r.Principal))
		if r.Note != "" {
			s.printf(" (%s)", human.Text(r.Note))
		}
		table := tabwriter.NewWriter(s.out, 0, 0, 1, ' ', 0)
		fmt.Fprintln(table)
		for _, key := range r.Keys {
			fmt.Fprintf(table, "  %s:\t%s -> %s\n", human.Text(key.Name), value(key.Old), value(key.New))
		}
		table.Flush()
	}
}

func (s *session) restore(ctx context.Context, t target, number int64, undo bool, set map[string]string) error {
	history, err := s.revisions(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(history, func(r configwire.Revision) bool { return r.Number == number })
	if at < 0 {
		return fmt.Errorf("the history has no change %d; --history lists those that it has", number)
	}
	entity := history[at].Entity
	if !t.selects(entity) {
		return fmt.Errorf("change %d was made to %s, which is not the entity that you named", number, human.Text(entity.String()))
	}
	broker := ""
	if entity.Kind == sdk.BrokerEntity {
		broker = entity.Name
	}
	req := kmsg.NewPtrIncrementalAlterConfigsRequest()
	configwire.Put(&req.UnknownTags, configwire.Request{Restore: &configwire.Restore{Number: number, Undo: undo, Set: set}})
	resp, err := s.send(ctx, brokers, broker, req)
	if err != nil {
		return err
	}
	answer, err := answerOf(&resp.(*kmsg.IncrementalAlterConfigsResponse).UnknownTags)
	if err != nil {
		return err
	}
	s.warn(answer.Warnings)
	when := "after"
	if undo {
		when = "before"
	}
	s.result = map[string]any{"entity": entity, "change": number, "as_of": when}
	s.printf("The config of %s is as it was %s change %d.\n", human.Text(entity.String()), when, number)
	return nil
}

// lastChange returns the change that wrote a layer's key, if the history has it and there is no
// doubt about whose layer it is.
func lastChange(history []configwire.Revision, source kmsg.ConfigSource, asked sdk.Entity, key string) *configwire.Revision {
	switch {
	case source == kmsg.ConfigSourceDynamicDefaultBrokerConfig:
		asked = sdk.Entity{Kind: sdk.BrokerEntity}
	case source == kmsg.ConfigSourceDynamicTopicConfig:
	case source != kmsg.ConfigSourceDynamicBrokerConfig || asked.Kind != sdk.BrokerEntity:
		return nil
	}
	for i, r := range slices.Backward(history) {
		if r.Entity == asked && slices.ContainsFunc(r.Keys, func(k configwire.KeyChange) bool { return k.Name == key }) {
			return &history[i]
		}
	}
	return nil
}
