//go:build interop

package principal

import (
	"fmt"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
)

func TestKafkaAgreesWithTheSamples(t *testing.T) {
	kafka, err := realkafka.Install(t.Context(), realkafka.V4)
	if err != nil {
		t.Fatal(err)
	}
	var args, want []string
	for _, s := range samples() {
		args, want = append(args, fmt.Sprintf("%x", s.subject), s.rules), append(want, s.user)
	}
	got, err := process.Output(kafka.Command(t.Context(), "testdata/Principals.java", args...))
	if want := strings.Join(want, "\n") + "\n"; err != nil || got != want {
		t.Errorf("Kafka says (%v):\n%s\nand the samples:\n%s", err, got, want)
	}
}
