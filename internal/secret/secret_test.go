package secret_test

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/secret"
)

func TestOnlyTheRightSecretDecrypts(t *testing.T) {
	for _, password := range []string{"", "sixteen bytes...", "pä,ss:wörd😀", strings.Repeat("PEM\n", 1000)} {
		stored, err := secret.Encrypt("right", password)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := secret.Decrypt("right", stored); err != nil || got != password {
			t.Errorf("got %q, %v; want %q", got, err, password)
		}
		if got, err := secret.Decrypt("wrong", stored); err == nil {
			t.Errorf("the wrong secret gave %q", got)
		}
	}
}

func FuzzDecrypt(f *testing.F) {
	stored, err := secret.Encrypt("right", "password")
	if err != nil {
		f.Fatal(err)
	}
	f.Add(strings.Replace(stored, "iterations:4096", "iterations:1", 1))
	f.Add("in the clear")
	f.Fuzz(func(t *testing.T, stored string) {
		if password, err := secret.Decrypt("right", stored); err != nil && password != "" {
			t.Errorf("got %q beside %v", password, err)
		}
	})
}
