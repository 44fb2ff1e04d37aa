package main

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

const referencePath = "../../docs/config-reference.md"

func TestConfigReferenceIsFresh(t *testing.T) {
	broker, err := kernel.New(config.FromMap(nil), modules()...)
	if err != nil {
		t.Fatal(err)
	}
	page := reference(t, broker.Host().Config().Current())
	if *update {
		if err := os.WriteFile(referencePath, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	if written, err := os.ReadFile(referencePath); err != nil || string(written) != page {
		t.Errorf("%s differs from the declarations (%v); run: go test ./cmd/klamm -update", referencePath, err)
	}
}

func reference(t *testing.T, snapshot *config.Snapshot) string {
	var (
		page    strings.Builder
		ignored []string
	)
	page.WriteString(`# Config reference

Generated from the declarations of the standard build by ` + "`go test ./cmd/klamm -update`" + `.
[Configuration](configuration.md) explains the layers, and [Dynamic config](dynamic-config.md) how to change them.

A cluster-wide key can change while brokers run, for all of them or for one. A read-only key needs a restart.
Where a key has several names, the first that is set wins. The per-broker keys of [TLS and SASL](tls-and-sasl.md) change only with a listener's prefix.
`)
	for _, section := range []struct {
		kind         sdk.EntityKind
		title, third string
	}{
		{sdk.BrokerEntity, "Broker keys", "Update"},
		{sdk.TopicEntity, "Topic keys", "Default from"},
		{sdk.UserEntity, "Keys of users and clients", "Update"},
		{sdk.IPEntity, "Keys of addresses", "Update"},
	} {
		var rows []string
		for _, e := range snapshot.Describe(sdk.Entity{Kind: section.kind}) {
			switch {
			case e.Ignored:
				ignored = append(ignored, e.Name)
			case e.Help == "":
				t.Errorf("%s has no help text", e.Name)
			case section.kind != sdk.BrokerEntity || e.Name == e.BrokerNames[0]:
				rows = append(rows, referenceRow(section.kind, e))
			}
		}
		if len(rows) > 0 {
			fmt.Fprintf(&page, "\n## %s\n\n| Key | Type | Default | %s | Meaning |\n|---|---|---|---|---|\n%s",
				section.title, section.third, strings.Join(rows, ""))
		}
	}
	slices.Sort(ignored)
	fmt.Fprintf(&page, "\n## Accepted and ignored\n\nApplications and Kafka's tools set these in passing. Klamm stores them, warns, and does not act on them.\n\n- %s\n",
		code(slices.Compact(ignored), "\n- "))
	return page.String()
}

func referenceRow(kind sdk.EntityKind, e config.Entry) string {
	names, third := []string{e.Name}, "cluster-wide"
	switch {
	case kind == sdk.TopicEntity:
		third = code(e.BrokerNames[:min(1, len(e.BrokerNames))], "")
	case e.ReadOnly:
		third = "read-only"
	case e.PerBroker:
		third = "per-broker"
	}
	if kind == sdk.BrokerEntity {
		names = e.BrokerNames
	}
	fallback := ""
	switch {
	case kind != sdk.BrokerEntity && kind != sdk.TopicEntity:
	case e.Value != nil:
		fallback = *e.Value
	case len(e.Layers) > 0 && !e.Secret:
		fallback = e.Layers[0].Name + "=" + *e.Layers[0].Value
	}
	kindOfValue := strings.ToLower(e.Type)
	if e.Allowed != "" {
		kindOfValue += ": " + e.Allowed
	}
	help := strings.NewReplacer("|", `\|`, "<", "&lt;", "*", `\*`, "__", `\_\_`, "\n", " ").Replace(e.Help)
	return fmt.Sprintf("| %s | %s | %s | %s | %s |\n", code(names, "<br>"), kindOfValue, cmp.Or(code([]string{fallback}, ""), "none"), third, help)
}

// code sets each word in backticks.
func code(words []string, separator string) string {
	if text := strings.Join(words, "`"+separator+"`"); text != "" {
		return "`" + text + "`"
	}
	return ""
}
