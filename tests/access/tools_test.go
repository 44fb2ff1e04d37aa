//go:build interop

package access

import (
	"bufio"
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// script leaves a broker as it found it. A line that starts with "!" fails. -short stops at the blank line.
const script = `acls --add --allow-principal User:ana --allow-principal User:bo --allow-host 10.0.0.1 --deny-principal User:* --operation Read --topic t1 --group g1
acls --add --allow-principal User:ana --allow-host 10.0.0.1 --operation Read --operation write --topic t1
acls --add --allow-principal User:cy --consumer --topic t --group g --resource-pattern-type prefixed
acls --list --topic t1 --resource-pattern-type match
acls --remove --force --allow-principal User:ana --allow-host 10.0.0.1 --operation Write --topic t1
acls --list
acls --remove --force --topic t1 --group g1 --resource-pattern-type match
configs --alter --user ana --add-config SCRAM-SHA-256=[iterations=8192,password=secret]
configs --describe --user ana
configs --alter --user ana --delete-config SCRAM-SHA-256

acls --add --allow-principal User:p --producer --topic t2 --transactional-id tx --idempotent
acls --add --allow-principal User:p --consumer --producer --topic both --group both
acls --add --allow-principal User:CN=a,O=b --cluster --topic * --allow-host ::1 --allow-host 10.0.0.0/8
acls --add --allow-principal User:p --operation DescribeTokens --user-principal User:x
acls --add --allow-principal User:p --operation Describe --delegation-token token
acls --list
acls --list --principal User:p --principal User:none
acls --list --cluster
acls --list --topic both --resource-pattern-type any
acls --list --topic none
acls --remove --force --allow-principal User:p --consumer --topic both --group both
acls --list --topic both --group both
! acls --add --allow-principal ana --topic t1
! acls --add --allow-principal User:ana --topic t1 --operation ClusterAction
! acls --add --topic t1
! acls --add --allow-principal User:ana
! acls --add --allow-principal User:ana --topic t1 --resource-pattern-type any
! acls --add --allow-principal User:ana --topic t1 --consumer
! acls --list --allow-principal User:ana
acls --remove --force --cluster --topic t2 --topic both --topic * --transactional-id tx --user-principal User:x --delegation-token token
acls --list
configs --alter --user ana --add-config SCRAM-SHA-512=[password=secret]
configs --alter --user bo --add-config SCRAM-SHA-256=[password=secret]
configs --alter --user ana --add-config producer_byte_rate=5
configs --describe --entity-type users
configs --describe --user none
! configs --alter --user ana --add-config SCRAM-SHA-512=[password=secret],producer_byte_rate=5
! configs --alter --user ana --add-config SCRAM-SHA-512=[iterations=5,password=secret]
! configs --alter --user-defaults --add-config SCRAM-SHA-512=[password=secret]
! configs --alter --user ana --delete-config SCRAM-SHA-256
configs --alter --user ana --delete-config SCRAM-SHA-512
configs --alter --user ana --delete-config producer_byte_rate
configs --alter --user bo --delete-config SCRAM-SHA-256`

// A tool runs a command, such as "acls", and returns its output and whether it succeeded.
type tool func(command string, args []string) (string, bool)

// compareTools runs the script with each side's tools on each side's broker.
func compareTools(t *testing.T, kafka, klamm broker) {
	short, more, _ := strings.Cut(script, "\n\n")
	lines := strings.Split(short, "\n")
	if !testing.Short() {
		lines = append(lines, strings.Split(more, "\n")...)
	}
	ours := func(command string, args []string) (string, bool) {
		out, err := process.Output(fixture.Klamm(t).Command(fixture.Context(t), append([]string{command}, args...)...))
		return out, err == nil
	}
	theirs, want := kafkaTools(t), make([]string, len(lines))
	for n, pair := range []struct {
		name string
		run  tool
		on   broker
	}{{"Kafka's", theirs, kafka}, {"Kafka's", theirs, klamm}, {"Klamm's", ours, kafka}, {"Klamm's", ours, klamm}} {
		for i, line := range lines {
			words := strings.Fields(strings.TrimPrefix(line, "! "))
			out, ok := pair.run(words[0], append(words[1:], "--bootstrap-server", pair.on.Addr))
			if n == 0 {
				want[i] = out
			}
			switch {
			case ok == strings.HasPrefix(line, "! "):
				t.Errorf("%s tool on %s: %s: succeeded is %t:\n%s", pair.name, pair.on.Name, line, ok, out)
			case ok && (len(out) != len(want[i]) || !slices.Equal(unordered(out), unordered(want[i]))):
				t.Errorf("%s tool on %s: %s:\n%q\nwant:\n%q", pair.name, pair.on.Name, line, out, want[i])
			case ok && pair.on == kafka && !strings.Contains(line, "--list") && !strings.Contains(line, "--describe"):
				kafka.settle(t)
			}
		}
	}
}

// unordered puts each entry behind its heading, and sorts all lines: Kafka's tools print in the order of a hash table.
func unordered(out string) (lines []string) {
	heading := ""
	for line := range strings.Lines(out) {
		if entry := strings.TrimPrefix(line, " "); strings.HasPrefix(entry, "\t") {
			lines = append(lines, heading+entry)
		} else {
			heading, lines = line, append(lines, line)
		}
	}
	slices.Sort(lines)
	return lines
}

// kafkaTools runs them all in one JVM.
func kafkaTools(t *testing.T) tool {
	jvm := fixture.Kafka(t, realkafka.V4).Command(t.Context(), "testdata/Tools.java")
	var stderr bytes.Buffer
	jvm.Stderr = &stderr
	in, err := jvm.StdinPipe()
	fixture.Check(t, err)
	out, err := jvm.StdoutPipe()
	fixture.Check(t, err)
	fixture.Check(t, jvm.Start())
	t.Cleanup(func() {
		if _ = jvm.Wait(); t.Failed() { // The end of the test has killed it.
			t.Logf("Kafka's tools said:\n%.5000s", &stderr)
		}
	})
	replies := bufio.NewReader(out)
	return func(command string, args []string) (text string, ok bool) {
		class := map[string]string{"acls": "org.apache.kafka.tools.AclCommand", "configs": "org.apache.kafka.tools.ConfigCommand"}[command]
		_, err := fmt.Fprintln(in, class+"\t"+strings.Join(args, "\t"))
		fixture.Check(t, err)
		for {
			line, err := replies.ReadString('\n')
			fixture.Check(t, err)
			if strings.HasPrefix(line, "=== ") {
				return text, line == "=== ok\n"
			}
			text += line
		}
	}
}
