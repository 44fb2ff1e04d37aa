package configkey

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/klamm/klamm/internal/configlayer"
	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/sdk"
)

// A Fault is why a broker can't start with a setting.
type Fault struct{ Name, Origin, Reason string }

// StaticErrors is the error of [Catalog.CheckStatic].
type StaticErrors []Fault

func (faults StaticErrors) Error() string {
	texts := make([]string, len(faults))
	for i, f := range faults {
		texts[i] = f.Origin + ": " + f.Reason
	}
	return strings.Join(texts, ". Also, ")
}

// CheckStatic returns the warnings about static settings, or every reason not to start.
func (c *Catalog) CheckStatic(static *configlayer.Static) (warnings []string, _ error) {
	var ignored []string
	var faults StaticErrors
	for _, s := range c.toJudge(static) {
		key, known := c.Lookup(sdk.BrokerEntity, s.Name)
		_, knownInLowerCase := c.Lookup(sdk.BrokerEntity, strings.ToLower(s.Name))
		switch {
		case known:
			if err := cmp.Or(key.check(s.Name, s.Value), checkNodeID(static, s)); err != nil {
				faults = append(faults, Fault{s.Name, s.Origin, err.Error()})
			}
			if key.Ignored {
				ignored = append(ignored, s.Name)
			}
		case knownInLowerCase && strings.HasPrefix(s.Name, ListenerPrefix):
			faults = append(faults, Fault{s.Name, s.Origin, fmt.Sprintf("write %s in lower case, or it has no effect", Shown(s.Name))})
		case kafkakeys.AsksForSecurity(s.Name, s.Value):
			faults = append(faults, Fault{s.Name, s.Origin, fmt.Sprintf(
				"this build of Klamm cannot enforce %s, and will not run as if it did%s; remove the setting to run without it", Shown(s.Name), c.whyNot(s.Name))})
		case kafkakeys.Module(s.Name) != "":
			warnings = append(warnings, fmt.Sprintf("%s: %s has no effect%s", s.Origin, s.Name, c.hint(sdk.BrokerEntity, s.Name)))
		case kafkakeys.IsBroker(s.Name):
			ignored = append(ignored, s.Name)
		case !strings.HasPrefix(s.Name, pluginPrefix):
			warnings = append(warnings, c.unknown(s))
		}
	}
	if len(faults) > 0 {
		return nil, faults
	}
	if len(ignored) > 0 {
		warnings = append(warnings, "Klamm ignores these settings of Kafka's: "+strings.Join(ignored, ", "))
	}
	return append(warnings, static.Warnings...), nil
}

// whyNot says what is missing for a security setting to be enforced.
func (c *Catalog) whyNot(name string) string {
	_, hasSecurity := c.Names[sdk.BrokerEntity]["ssl.keystore.location"]
	switch lack := kafkakeys.Lacks(name); {
	case lack != "":
		return ": Klamm has no " + lack
	case !hasSecurity && !strings.HasPrefix(name, "zookeeper."):
		return ": it lacks the security module, which `klamm build --with security` adds"
	case !kafkakeys.IsBroker(name):
		return strings.TrimSuffix(": it is no key of Kafka's"+c.hint(sdk.BrokerEntity, name), "?")
	}
	return ""
}

// StrayPluginKeys returns the warnings that CheckStatic leaves out, because their plugins may yet be loaded.
func (c *Catalog) StrayPluginKeys(static *configlayer.Static) (warnings []string) {
	for _, s := range c.toJudge(static) {
		if _, known := c.Names[sdk.BrokerEntity][s.Name]; !known && strings.HasPrefix(s.Name, pluginPrefix) && kafkakeys.Module(s.Name) == "" {
			warnings = append(warnings, c.unknown(s))
		}
	}
	return warnings
}

func (c *Catalog) unknown(s configlayer.Setting) string {
	return fmt.Sprintf("%s: unknown key %s has no effect%s", s.Origin, Shown(s.Name), c.hint(sdk.BrokerEntity, s.Name))
}

// checkNodeID keeps one of a broker's two names for its id from quietly hiding the other.
func checkNodeID(static *configlayer.Static, node configlayer.Setting) error {
	broker, ok := static.Winner("broker.id")
	if node.Name != "node.id" || !ok || broker.Value == node.Value {
		return nil
	}
	return fmt.Errorf("node.id is %s, but broker.id is %s (%s); they must agree, so set only one", Shown(node.Value), Shown(broker.Value), broker.Origin)
}
