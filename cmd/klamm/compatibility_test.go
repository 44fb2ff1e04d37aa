package main

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	compatibilityPath = "../../docs/compatibility.md"
	// The table follows this heading, and ends the page.
	apisHeading = "\n## APIs\n"
)

func TestCompatibilityPageIsFresh(t *testing.T) {
	written, err := os.ReadFile(compatibilityPath)
	if err != nil {
		t.Fatal(err)
	}
	prose, _, _ := strings.Cut(string(written), apisHeading)
	page := prose + apisHeading + apiTable(standardAPIs(t))
	if *update {
		if err := os.WriteFile(compatibilityPath, []byte(page), 0o644); err != nil {
			t.Fatal(err)
		}
	} else if page != string(written) {
		t.Errorf("%s differs from the API table; run: go test ./cmd/klamm -update", compatibilityPath)
	}
}

func standardAPIs(t *testing.T) []*api.Entry {
	table, _ := kernel.Lookup[*api.Table](standardHost(t))
	return table.Entries()
}

// standardHost runs the standard build until the test ends.
func standardHost(t *testing.T) *kernel.Host {
	settings := config.FromMap(map[string]string{"log.dirs": t.TempDir(), "listeners": "PLAINTEXT://127.0.0.1:0", "admin.listener": "off"})
	broker, err := kernel.New(settings, modules()...)
	if err != nil {
		t.Fatal(err)
	}
	ended := make(chan error)
	go func() { ended <- broker.Run(t.Context()) }()
	select {
	case err := <-ended:
		t.Fatal(err)
	case <-broker.Ready():
		t.Cleanup(func() {
			if err := <-ended; err != nil {
				t.Error(err)
			}
		})
	}
	return broker.Host()
}

func apiTable(entries []*api.Entry) string {
	var text strings.Builder
	text.WriteString("\nGenerated from the standard build by `go test ./cmd/klamm -update`. The last column lists every right that an API may ask for.\n\n")
	text.WriteString("| Key | API | Versions | Largest request | Rights |\n|---|---|---|---|---|\n")
	for _, e := range entries {
		versions := fmt.Sprint(e.Min)
		if e.Max > e.Min {
			versions += fmt.Sprintf("-%d", e.Max)
		}
		if e.AdvertiseFromZero {
			versions += " (advertised from 0)"
		}
		rights := "none"
		if !e.Public {
			var needs []string
			for _, n := range e.Needs {
				needs = append(needs, n.String())
			}
			rights = strings.Join(needs, ", ")
		}
		fmt.Fprintf(&text, "| %d | %s | %s | %s | %s |\n", e.Key, kafkaName.Replace(e.Name()), versions, sizeCap(e.MaxBytes), rights)
	}
	return text.String()
}

// kafkaName undoes kmsg's own spellings.
var kafkaName = strings.NewReplacer("ACLs", "Acls", "SCRAM", "Scram", "ISR", "Isr", "ID", "Id", "PartitionAssignments", "PartitionReassignments")

func sizeCap(bytes int) string {
	switch {
	case bytes >= 100<<20:
		return "`socket.request.max.bytes`"
	case bytes >= 1<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", bytes>>10)
}
