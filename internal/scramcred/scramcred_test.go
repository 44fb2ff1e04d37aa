package scramcred

import (
	"encoding/base64"
	"reflect"
	"strings"
	"testing"

	"github.com/xdg-go/scram"
)

func TestCredentialsAreThoseOfAnotherImplementation(t *testing.T) {
	const password = "pässword \u00ad" // SASLprep would drop the soft hyphen.
	for m, hash := range map[Mechanism]scram.HashGeneratorFcn{SHA256: scram.SHA256, SHA512: scram.SHA512} {
		salted, err := m.Salt(password, 5000)
		if err != nil {
			t.Fatal(err)
		}
		client, _ := hash.NewClientUnprepped("ana", password, "")
		want, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: string(salted.Salt), Iters: 5000})
		got := m.Credential(salted)
		if err != nil || !reflect.DeepEqual(got, Credential{salted.Salt, want.StoredKey, want.ServerKey, 5000}) {
			t.Errorf("%s: got %v, want %v, %v", m, got, want, err)
		}
		if !m.Matches(got, password) || m.Matches(got, "password") {
			t.Errorf("%s does not match just its password", m)
		}
	}
}

func TestSpecsAreReadAsKafkaStorageReadsThem(t *testing.T) {
	salted, _ := SHA256.SaltWith([]byte("salt"), "third", 8192)
	specs, err := ParseSpecs(`SCRAM-SHA-512=[name=ana,password=a=b c], SCRAM-SHA-256=[ name = "b,o" , password="x],y" ];` +
		`SCRAM-SHA-256=[name=cy,iterations=8192,salt=c2FsdA==,saltedpassword="` + base64.StdEncoding.EncodeToString(salted.Password) + `"]`)
	if err != nil || len(specs) != 3 {
		t.Fatal(specs, err)
	}
	for i, want := range [][2]string{{"ana", "a=b c"}, {"b,o", "x],y"}, {"cy", "third"}} {
		if s := specs[i]; s.Name != want[0] || !s.Mechanism.Matches(s.Mechanism.Credential(s.Salted), want[1]) {
			t.Errorf("spec %d is not %q", i, want)
		}
	}
}

func TestABadSpecIsRefusedWithoutQuotingIt(t *testing.T) {
	for _, text := range []string{
		"admin=s3cret", "SCRAM-SHA-1=[name=a,password=s3cret]", "SCRAM-SHA-256=[name=a,password=s3cret", "SCRAM-SHA-256=[name=a,password=]",
		"SCRAM-SHA-256=[name=a,password=s3cret,more]", "SCRAM-SHA-256=[name=a,password=s3cret,iterations=10]",
		"SCRAM-SHA-256=[name=a,password=s3cret,password=b]", "SCRAM-SHA-256=[name=a,salt=c2FsdA==,saltedpassword=s3cret==]",
		"SCRAM-SHA-256=[name=a,password=s3cret],SCRAM-SHA-256=[name=a,password=b]",
	} {
		if _, err := ParseSpecs(text); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: %v", text, err)
		}
	}
}

func FuzzText(f *testing.F) {
	f.Add("salt=c2FsdA==,stored_key=AA==,server_key=AQ==,iterations=4096")
	f.Add(`SCRAM-SHA-256=[name=a,password="b"]`)
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := Decode(text); err == nil {
			if again, err := Decode(c.Encode()); err != nil || !reflect.DeepEqual(again, c) {
				t.Errorf("%v came back as %v, %v", c, again, err)
			}
		}
		specs, _ := ParseSpecs(text)
		for _, s := range specs {
			if _, err := Decode(s.Mechanism.Credential(s.Salted).Encode()); err != nil {
				t.Errorf("%q gives a credential that can't be read: %v", text, err)
			}
		}
	})
}
