//go:build interop

package main

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/testlog"
)

func install(t *testing.T, version realkafka.Version) *realkafka.Kafka {
	kafka, err := realkafka.Install(t.Context(), version)
	if err != nil {
		t.Fatal(err)
	}
	return kafka
}

func TestShippedFilesBootOnZooKeeper(t *testing.T) {
	zooKeeper, err := install(t, realkafka.V3).NewZooKeeper(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if err := zooKeeper.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { zooKeeper.Kill() })
	for _, file := range shippedFiles(t, true) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			var addr string
			for id := range 3 {
				var log *testlog.Buffer
				addr, log = boot(t, file, "broker.id="+strconv.Itoa(id+1), "zookeeper.connect="+zooKeeper.Addr+"/"+filepath.Base(file))
				wantEveryKeyUsed(t, log)
			}
			produceOne(t, addr)
		})
	}
}

// klammConfigs returns the output of the command, and its complaint if it fails.
func klammConfigs(t *testing.T, args ...string) (stdout, stderr string) {
	var out, complaint bytes.Buffer
	cmd := exec.CommandContext(t.Context(), "klamm", append([]string{"configs"}, args...)...)
	cmd.Stdout, cmd.Stderr = &out, &complaint
	if err := cmd.Run(); err != nil && complaint.Len() == 0 {
		t.Fatal(err)
	}
	return out.String(), complaint.String()
}

// compareTools runs each line through kafka-configs.sh and then through klamm configs.
func compareTools(t *testing.T, kafka *realkafka.Kafka, addr string, lines ...string) {
	for _, line := range lines {
		args := append([]string{"--bootstrap-server", addr}, strings.Fields(line)...)
		theirs, err := kafka.Run(t.Context(), "kafka-configs", args...)
		if err != nil {
			t.Fatal(err)
		}
		ours, complaint := klammConfigs(t, args...)
		// Kafka 3.9 prints keys in no order.
		sorted := func(text string) []string { return slices.Sorted(strings.Lines(text)) }
		if ours == "" || !slices.Equal(sorted(ours), sorted(theirs)) {
			t.Errorf("%s\nkafka-configs.sh:\n%s\nklamm configs:\n%s%s", line, theirs, ours, complaint)
		}
	}
}

func TestKafkasToolChangesKlammAndPrintsWhatOursPrints(t *testing.T) {
	for _, version := range []realkafka.Version{realkafka.V3, realkafka.V4} {
		t.Run(string(version), func(t *testing.T) {
			broker := startBroker(t)
			compareTools(t, install(t, version), broker.Addr(),
				"--topic orders --alter --add-config retention.ms=1000,cleanup.policy=[compact,delete]",
				"--topic orders --describe --all",
				"--broker 1 --alter --add-config log.retention.hours=2",
				"--broker-defaults --alter --add-config log.retention.ms=6000",
				"--broker 1 --alter --add-config num.io.threads=64",
				"--entity-type brokers --describe",
				"--broker-logger 1 --alter --add-config root=WARN",
				"--user ana --client app --alter --add-config producer_byte_rate=20480000",
				"--entity-type users --entity-type clients --describe",
			)
			// Kafka's tool went first, so each of our changes was a repeat that left no trace.
			history, _ := klammConfigs(t, "--bootstrap-server", broker.Addr(), "--history")
			if strings.Count(history, "Change ") != 6 || strings.Contains(history, "client klamm") || strings.Contains(history, "-> (not set)") {
				t.Errorf("want six changes by Kafka's tool that removed nothing, got:\n%s", history)
			}
		})
	}
}

func TestOurToolWorksOnKafka(t *testing.T) {
	kafka := install(t, realkafka.V4)
	broker, err := kafka.NewStandalone(t.Context(), t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	if err := broker.Start(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { broker.Kill() })
	compareTools(t, kafka, broker.Addr,
		"--broker 1 --alter --add-config log.retention.ms=5000",
		"--broker 1 --describe --all",
		"--client-defaults --alter --add-config consumer_byte_rate=5",
		"--entity-type clients --describe",
	)
	if out, _ := klammConfigs(t, "--bootstrap-server", broker.Addr, "--broker", "1", "--explain", "log.retention.ms"); !strings.Contains(out, "log.retention.ms=5000 is in force") {
		t.Errorf("--explain printed:\n%s", out)
	}
	if _, complaint := klammConfigs(t, "--bootstrap-server", broker.Addr, "--rollback", "1"); !strings.Contains(complaint, "that needs Klamm") {
		t.Errorf("--rollback printed: %s", complaint)
	}
}
