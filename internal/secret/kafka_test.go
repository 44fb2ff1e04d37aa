//go:build interop

package secret_test

import (
	"testing"

	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/secret"
)

func TestKafkaAndKlammReadEachOthersPasswords(t *testing.T) {
	const password = "pä,ss:wörd😀"
	kafka, err := realkafka.Install(t.Context(), realkafka.V3)
	if err != nil {
		t.Fatal(err)
	}
	ours, err := secret.Encrypt("shared", password)
	if err != nil {
		t.Fatal(err)
	}
	theirs, err := kafka.Run(t.Context(), "testdata/Recode.java", "shared", ours)
	if err != nil {
		t.Fatal(err)
	}
	if got, err := secret.Decrypt("shared", theirs); err != nil || got != password {
		t.Errorf("got %q, %v from %s", got, err, theirs)
	}
}
