package audit

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/sdk"
)

// The handlers of these APIs answer row by row, in the order of the request.

func (r report) replaceConfigs(req *kmsg.AlterConfigsRequest, resp *kmsg.AlterConfigsResponse) {
	if req.ValidateOnly {
		return
	}
	for i, row := range resp.Resources {
		words := []string{"replace all"}
		for _, c := range req.Resources[i].Configs {
			words = append(words, "set "+r.show(row.ResourceType, c.Name, c.Value))
		}
		r.addConfig(row.ResourceType, row.ResourceName, words, row.ErrorCode, row.ErrorMessage)
	}
}

func (r report) alterConfigs(req *kmsg.IncrementalAlterConfigsRequest, resp *kmsg.IncrementalAlterConfigsResponse) {
	if req.ValidateOnly {
		return
	}
	for i, row := range resp.Resources {
		var words []string
		for _, c := range req.Resources[i].Configs {
			if c.Op == kmsg.IncrementalAlterConfigOpDelete {
				c.Value = nil
			}
			words = append(words, strings.ToLower(c.Op.String())+" "+r.show(row.ResourceType, c.Name, c.Value))
		}
		r.addConfig(row.ResourceType, row.ResourceName, words, row.ErrorCode, row.ErrorMessage)
	}
	if extension, _ := configwire.Get[configwire.Request](&req.UnknownTags); extension.Restore != nil {
		answer, _ := configwire.Get[configwire.Response](&resp.UnknownTags)
		r.addRestore(*extension.Restore, answer)
	}
}

func (r report) addRestore(asked configwire.Restore, answer configwire.Response) {
	words := []string{fmt.Sprint("roll back to change ", asked.Number)}
	if asked.Undo {
		words[0] = fmt.Sprint("undo change ", asked.Number)
	}
	for _, key := range slices.Sorted(maps.Keys(asked.Set)) {
		words = append(words, "set "+key)
	}
	e := answer.Restored
	r.add(kernel.ResourceType(capitalized(string(e.Kind))), e.Name, strings.Join(words, ", "), answer.ErrorCode, &answer.ErrorMessage)
}

func capitalized(word string) string {
	first := min(len(word), 1)
	return strings.ToUpper(word[:first]) + word[first:]
}

func (r report) addConfig(kind kmsg.ConfigResourceType, name string, words []string, code int16, message *string) {
	resource := kernel.TopicResource
	if kind != kmsg.ConfigResourceTypeTopic {
		resource, name = "Broker", cmp.Or(name, "<default>")
	}
	r.add(resource, name, strings.Join(words, ", "), code, message)
}

// show spells key=value. It hides the value unless the key is known to be no secret: a misspelt key may hold one too.
func (r report) show(kind kmsg.ConfigResourceType, key string, value *string) string {
	switch {
	case value == nil:
		return key
	case strings.HasPrefix(key, "plugin.erase."): // A log must not keep the record keys that are to be forgotten.
	case kind == kmsg.ConfigResourceTypeTopic && r.public.topic()[key],
		kind == kmsg.ConfigResourceTypeBroker && r.public.broker()[key],
		kind == kmsg.ConfigResourceTypeBrokerLogger && key == "root":
		return key + "=" + *value
	}
	return key + "=" + configkey.Hidden
}

// publicKeys finds the keys whose values may be shown, at most once for a request.
type publicKeys struct{ topic, broker func() map[string]bool }

func (l *Log) publicKeys() publicKeys {
	of := func(e sdk.Entity) func() map[string]bool {
		return sync.OnceValue(func() map[string]bool {
			public := map[string]bool{}
			for _, entry := range l.config.Current().Describe(e) {
				public[entry.Name] = !entry.Secret
			}
			return public
		})
	}
	return publicKeys{of(sdk.Entity{Kind: sdk.TopicEntity}), of(sdk.Entity{Kind: sdk.BrokerEntity, Name: "this"})}
}

func (r report) alterQuotas(req *kmsg.AlterClientQuotasRequest, resp *kmsg.AlterClientQuotasResponse) {
	if req.ValidateOnly {
		return
	}
	for i, row := range resp.Entries {
		var parts, words []string
		for _, part := range row.Entity {
			parts = append(parts, part.Type+"="+*cmp.Or(part.Name, new("<default>")))
		}
		for _, op := range req.Entries[i].Ops {
			if op.Remove {
				words = append(words, "delete "+op.Key)
			} else {
				words = append(words, "set "+op.Key+"="+strconv.FormatFloat(op.Value, 'f', -1, 64))
			}
		}
		r.add("Quota", strings.Join(parts, ", "), strings.Join(words, ", "), row.ErrorCode, row.ErrorMessage)
	}
}
