package configkey

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/sdk"
)

// check starts its error with Kafka's words for a bad value.
func (s Spelling) check(name, value string) error {
	parsed, err := s.Rule.Parse(value, s.Scale)
	switch {
	case err != nil:
		err = fmt.Errorf("%w%s", err, s.advice(value, err))
	case !utf8.ValidString(value):
		err = errors.New("it is not UTF-8")
	case s.Name == "log.retention.ms" && name != s.Topic && parsed == time.Duration(0):
		// Kafka too allows it only on a topic. On a broker, it is a wrong guess at "no limit".
		err = errors.New("that would delete every record at once; -1 is no limit")
	default:
		return nil
	}
	if value = Shown(value); s.Secret() {
		value = Hidden
	}
	return fmt.Errorf("%s value %s for configuration %s: %w", "Invalid", value, name, err)
}

// advice ends the message about text that is not a number. Other reasons say what is allowed.
func (s Spelling) advice(value string, reason error) string {
	switch allowed := s.Rule.Allowed(); {
	case s.Secret():
	case strings.Contains(value, "#"):
		return "; a comment must be on a line of its own"
	case !strings.HasPrefix(reason.Error(), "Not a number"):
	case strings.Contains(value, "*"):
		return "; write the result, since arithmetic is not evaluated"
	case strings.IndexFunc(value, unicode.IsDigit) == 0 && strings.ContainsFunc(value, unicode.IsLetter) && s.Rule.Type != configtype.Double:
		return "; write a whole number, without a unit"
	case allowed != "" && s.Scale == 1:
		return " (allowed: " + allowed + ")"
	}
	return ""
}

// Idle returns a warning for each of the changed keys that is set in config and does nothing.
func (c *Catalog) Idle(kind sdk.EntityKind, changed []string, config map[string]string) (warnings []string) {
	isSet := func(s Synonym) bool { _, set := config[s.Name]; return set }
	for _, name := range changed {
		if !isSet(Synonym{Name: name}) {
			continue
		}
		key, _ := c.Lookup(kind, name)
		names := key.BrokerNames()
		if key.Ignored {
			warnings = append(warnings, "Klamm stores "+name+" but ignores it")
		} else if at := slices.IndexFunc(names, isSet); kind == sdk.BrokerEntity && names[at].Name != name {
			warnings = append(warnings, name+" has no effect while "+names[at].Name+" is set")
		}
	}
	return warnings
}

// CheckFreshStart judges a change to a node whose content is lost. Storing it ends the hold on
// cleanup, so it must not be a change in passing, such as a tool's throttle.
func (c *Catalog) CheckFreshStart(e sdk.Entity, names func(key string) bool) error {
	for _, policy := range []string{"cleanup.policy", "log.cleanup.policy"} {
		if _, has := c.Names[e.Kind][policy]; has && !names(policy) {
			return Invalid(e).Because("the stored config of %s is unreadable, and this change would replace it and let the defaults delete records; "+
				"set all the keys that it should have in one change, and name %s in it", e, policy)
		}
	}
	return nil
}
