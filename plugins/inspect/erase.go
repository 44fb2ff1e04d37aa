package inspect

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/cleanup/erase"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/sdk"
)

const (
	policyKey = "cleanup.policy"
	keysKey   = "plugin.erase.keys"
	redactKey = "plugin.erase.redact"
)

// reviewEraseLists keeps a key that someone forgot to hash out of the config and its history.
// It also removes a list that is emptied on a topic without the policy. A second change could not do that safely: it would
// take along a key that was added in between.
func reviewEraseLists(_ context.Context, c sdk.Change) (v sdk.Verdict, _ error) {
	before, after := c.Before.Config, c.After.Config
	if before[keysKey] == after[keysKey] && before[redactKey] == after[redactKey] {
		return v, nil
	}
	if err := erase.Check(sdk.Values{"keys": after[keysKey], "redact": after[redactKey]}); err != nil {
		v.Deny = err.Error()
	}
	if c.Entity.Kind == sdk.TopicEntity && !slices.Contains(c.After.Effective.List(policyKey), erase.Plugin.Name) {
		v.Unset = slices.DeleteFunc([]string{keysKey, redactKey}, func(key string) bool { return before[key] == "" || after[key] != "" })
	}
	return v, nil
}

// An eraseList is what a topic's config says of erasing.
type eraseList struct{ policies, keys, redact []string }

func (s *server) eraseList(topic string) eraseList {
	values := s.host.Config().Current().Topic(topic)
	settings := values.Settings(erase.Plugin.Name)
	list := eraseList{policies: []string{}, keys: settings.List("keys"), redact: settings.List("redact")}
	for _, entry := range values.Describe() {
		if entry.Name == policyKey && entry.Value != nil {
			list.policies = append(list.policies, sdk.Values{policyKey: *entry.Value}.List(policyKey)...)
		}
	}
	return list
}

func (l eraseList) digest() string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q %q", l.policies, l.keys, l.redact)))
}

// progress calls a replica done only on its own word, given under this very list, while it is in the ISR.
func (l eraseList) progress(t *metadata.Topic, answers survey) report.Erasure {
	e := report.Erasure{State: report.ErasureNone, Keys: len(l.keys), Redacted: len(l.redact), Pending: []report.Waiting{}}
	if e.Keys+e.Redacted == 0 {
		return e
	}
	digest := l.digest()
	for index := range t.Partitions {
		for _, at := range places(t, int32(index)) {
			e.Replicas++
			reply, waiting := answers[at.Broker].Reply, report.Waiting{Place: at}
			switch unerased, answered := reply.Unerased[at.Partition]; {
			case !slices.Contains(l.policies, erase.Plugin.Name):
				waiting.Why = "cleanup.policy does not list erase"
			case !answered:
				waiting.Why = answers.silence(at.Broker)
			case reply.EraseDigest != digest:
				waiting.Why = "the latest keys have yet to reach the broker"
			case unerased != "":
				waiting.Why = unerased
			case !at.InSync:
				waiting.Why = "the replica is catching up"
			default:
				continue
			}
			e.Pending = append(e.Pending, waiting)
		}
	}
	if e.State = report.ErasureDone; len(e.Pending) > 0 {
		e.State = report.ErasurePending
	}
	return e
}

func (s *server) erasure(c *web.Call) (report.Erasure, error) {
	t, err := s.topic(c)
	if err != nil {
		return report.Erasure{}, err
	}
	return s.eraseList(t.Name).progress(t, s.survey(c.Context(), t, 0, 0)), nil
}

func (s *server) erase(c *web.Call) (none report.Erasure, _ error) {
	var req report.EraseRequest
	t, err := s.topic(c)
	if err = cmp.Or(err, c.Decode(&req)); err != nil {
		return none, err
	}
	if s.host.Config().Current().Broker().Plugin(erase.Plugin.Name) == nil {
		return none, web.Errorf(http.StatusNotImplemented, "this build lacks the erase policy: add kernel.Plugin(erase.Plugin) to main.go")
	}
	malformed := func(hash string) bool {
		return len(hash) != 2*sha256.Size || strings.Trim(hash, "0123456789abcdef") != ""
	}
	if len(req.Hashes) == 0 || slices.ContainsFunc(req.Hashes, malformed) {
		return none, web.Errorf(http.StatusBadRequest, "hashes must list each key's SHA-256 as 64 lower-case hex digits")
	}
	key, items := keysKey, slices.Clone(req.Hashes)
	var superseded []string
	if req.Redact != nil {
		key = redactKey
		for i := range items {
			items[i] += ":" + url.PathEscape(*req.Redact)
		}
		superseded = slices.DeleteFunc(s.eraseList(t.Name).redact, func(item string) bool {
			hash, _, _ := strings.Cut(item, ":")
			return !slices.Contains(req.Hashes, hash) || slices.Contains(items, item)
		})
	}
	err = s.alter(c, t.Name, listEdit(config.Append, policyKey, erase.Plugin.Name), listEdit(config.Append, key, items...))
	if err == nil && len(superseded) > 0 {
		err = s.alter(c, t.Name, listEdit(config.Subtract, key, superseded...))
	}
	if err != nil {
		return none, err
	}
	return s.erasure(c)
}

// forget takes the policy and its keys off a topic, once they are erased everywhere.
func (s *server) forget(c *web.Call) (none report.Erasure, _ error) {
	t, err := s.topic(c)
	if err != nil {
		return none, err
	}
	list := s.eraseList(t.Name)
	if e := list.progress(t, s.survey(c.Context(), t, 0, 0)); e.State == report.ErasurePending {
		w := e.Pending[0]
		return none, web.Errorf(http.StatusConflict, "the keys are not yet erased on %d of %d replicas, such as partition %d on broker %d: %s",
			len(e.Pending), e.Replicas, w.Partition, w.Broker, w.Why)
	}
	// Only what was seen to be done is subtracted. A key that is added meanwhile stays listed, and shows as pending.
	var edits []config.Edit
	if slices.Contains(list.policies, erase.Plugin.Name) {
		edits = append(edits, listEdit(config.Subtract, policyKey, erase.Plugin.Name), listEdit(config.Set, "cleanup.policy.drop", erase.Plugin.Name))
	}
	if len(list.keys) > 0 {
		edits = append(edits, listEdit(config.Subtract, keysKey, list.keys...))
	}
	if len(list.redact) > 0 {
		edits = append(edits, listEdit(config.Subtract, redactKey, list.redact...))
	}
	if err := s.alter(c, t.Name, edits...); err != nil {
		return none, err
	}
	return s.erasure(c)
}

func listEdit(op config.Op, key string, items ...string) config.Edit {
	return config.Edit{Op: op, Key: key, Value: strings.Join(items, ",")}
}

func (s *server) alter(c *web.Call, topic string, edits ...config.Edit) error {
	return s.host.Config().Alter(c.Context(), config.Change{Entity: entity(topic), Principal: c.Principal, Note: c.Host, Edits: edits})
}
