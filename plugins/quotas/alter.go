package quotas

import (
	"context"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/quotas/internal/rules"
	"github.com/klamm/klamm/sdk"
)

// alterTimeout bounds a request, which has no timeout of its own. Java's client gives up after 30 seconds.
const alterTimeout = 25 * time.Second

// alter changes each entity whole or not at all.
func (s service) alter(c *api.Call, req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse) api.Completion {
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, alterTimeout)
		defer cancel()
		for _, entry := range req.Entries {
			var row kmsg.AlterClientQuotasResponseEntry
			for _, part := range entry.Entity {
				row.Entity = append(row.Entity, kmsg.AlterClientQuotasResponseEntryEntity{Type: part.Type, Name: part.Name})
			}
			row.ErrorCode, row.ErrorMessage = api.Explain(s.alterEntity(ctx, c, entry, req.ValidateOnly))
			resp.Entries = append(resp.Entries, row)
		}
	}
}

func (s service) alterEntity(ctx context.Context, c *api.Call, entry kmsg.AlterClientQuotasRequestEntry, validateOnly bool) error {
	if err := c.Authorize(api.Cluster(kernel.AlterConfigs), ""); err != nil {
		return err
	}
	entity, err := entityOf(entry.Entity)
	if err != nil {
		return err
	}
	edits, err := editsOf(entry.Ops)
	if err != nil {
		return err
	}
	return s.config.Alter(ctx, config.Change{Entity: entity, Principal: c.Principal, Note: c.Host, Edits: edits, ValidateOnly: validateOnly})
}

func entityOf(named []kmsg.AlterClientQuotasRequestEntryEntity) (sdk.Entity, error) {
	p := parts{}
	for _, part := range named {
		switch _, twice := p[part.Type]; {
		case part.Type == ipType:
			return sdk.Entity{}, refusal.InvalidRequest.Because(
				"There are no quotas for addresses: set max.connections.per.ip or max.connection.creation.rate on the brokers")
		case part.Type != userType && part.Type != clientType:
			return sdk.Entity{}, refusal.InvalidRequest.Because("Unhandled client quota entity type %q: use user or client-id", part.Type)
		case twice:
			return sdk.Entity{}, refusal.InvalidRequest.Because("Entity type %s cannot appear more than once", part.Type)
		case part.Name == nil:
			p[part.Type] = ""
		case *part.Name == "":
			return sdk.Entity{}, refusal.InvalidRequest.Because("Empty %s not supported: leave the name out to mean the default", part.Type)
		default:
			p[part.Type] = *part.Name
		}
	}
	return p.entity()
}

// editsOf admits quota keys alone: a user's config may hold credentials too.
func editsOf(ops []kmsg.AlterClientQuotasRequestEntryOp) (edits []config.Edit, err error) {
	var names []string
	for _, key := range rules.Keys() {
		names = append(names, key.Name())
	}
	for _, op := range ops {
		switch {
		case !slices.Contains(names, op.Key):
			return nil, refusal.InvalidRequest.Because("Invalid configuration key %q: the quotas are %s", op.Key, strings.Join(names, ", "))
		case slices.ContainsFunc(edits, func(e config.Edit) bool { return e.Key == op.Key }):
			return nil, refusal.InvalidRequest.Because("Duplicate quota key %s", op.Key)
		case op.Remove:
			edits = append(edits, config.Edit{Op: config.Delete, Key: op.Key})
		case strings.HasSuffix(op.Key, "_byte_rate") && op.Value != math.Trunc(op.Value):
			return nil, refusal.InvalidRequest.Because("Configuration %s must be a whole number of bytes", op.Key)
		default:
			edits = append(edits, config.Edit{Op: config.Set, Key: op.Key, Value: strconv.FormatFloat(op.Value, 'f', -1, 64)})
		}
	}
	return edits, nil
}
