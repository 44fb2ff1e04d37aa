package configs

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

// history returns the changes to the entities whose config the caller may describe.
func (s service) history(ctx context.Context, c *api.Call) (answer configwire.Response) {
	history, err := s.host.Config().History(ctx)
	report(&answer, err)
	for _, r := range history {
		if !c.Allows(rightTo(kernel.DescribeConfigs, r.Entity)) {
			continue
		}
		revision := configwire.Revision{Number: r.Number, Time: r.Time.UTC(), Principal: r.Principal, Note: r.Note, Entity: r.Entity}
		for _, key := range r.Keys {
			revision.Keys = append(revision.Keys, configwire.KeyChange(key))
		}
		answer.History = append(answer.History, revision)
	}
	return answer
}

func (s service) restore(ctx context.Context, c *api.Call, asked configwire.Restore, change config.Change, restored *sdk.Entity) error {
	live := s.host.Config()
	history, err := live.History(ctx)
	if err != nil {
		return err
	}
	at := slices.IndexFunc(history, func(r config.Revision) bool { return r.Number == asked.Number })
	if at < 0 {
		return api.Errorf(kerr.InvalidRequest, "the history has no change %d; it keeps the last %d", asked.Number, confignode.MaxHistory)
	}
	if err := c.Authorize(rightTo(kernel.AlterConfigs, history[at].Entity)); err != nil {
		return err
	}
	*restored = history[at].Entity
	for name, value := range asked.Set {
		change.Edits = append(change.Edits, config.Edit{Key: name, Value: value})
	}
	if asked.Undo {
		return live.Undo(ctx, history[at], change)
	}
	return live.Rollback(ctx, history[at], change)
}

func report(answer *configwire.Response, err error) {
	if err != nil {
		answer.ErrorCode, answer.ErrorMessage = api.Code(err), *api.Message(err)
	}
}
