//go:build interop

package keystore_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/keystore"
	"github.com/klamm/klamm/internal/process"
)

// A recipe is shell commands that write the file "store", and what that must then hold.
type recipe struct {
	commands                   string
	storePassword, keyPassword string
	keys, certificates         int
}

// Each recipe starts in a folder with ca.pem, and with key.pem and cert.pem, which that authority signed.
const preparation = `
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=ca -keyout ca.key -out ca.pem
openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=broker -CA ca.pem -CAkey ca.key -keyout key.pem -out cert.pem
openssl pkcs12 -export -inkey key.pem -in cert.pem -certfile ca.pem -passout pass:source -out source.p12`

func TestStoresThatOpenSSLWrites(t *testing.T) {
	const (
		export = "openssl pkcs12 -export -inkey key.pem -in cert.pem -certfile ca.pem -out store -passout pass:"
		toPEM  = " -in key.pem -passout pass:sécret | cat - cert.pem ca.pem > store"
	)
	follow(t, []recipe{
		{export + "sécret", "sécret", "", 1, 2},
		{export + "sécret -legacy", "sécret", "", 1, 2},
		{export + "sécret -legacy -certpbe PBE-SHA1-RC2-128 -keypbe PBE-MD5-DES -macalg sha512 -nomaciter", "sécret", "", 1, 2},
		{export + "sécret -certpbe NONE -keypbe NONE -nomac", "", "", 1, 2},
		{export, "", "", 1, 2},
		{export + " -legacy", "", "", 1, 2},
		{"openssl pkcs12 -export -nokeys -in ca.pem -passout pass:sécret -out store", "sécret", "", 0, 1},
		{"openssl pkcs12 -in source.p12 -passin pass:source -passout pass:sécret -out store", "", "sécret", 1, 2},
		{"openssl pkcs8 -topk8" + toPEM, "", "sécret", 1, 2},
		{"openssl pkcs8 -topk8 -v1 PBE-SHA1-3DES" + toPEM, "", "sécret", 1, 2},
		{"openssl pkcs8 -topk8 -v2 des3 -v2prf hmacWithSHA1" + toPEM, "sécret", "", 1, 2},
		{"openssl rsa -traditional -aes128" + toPEM, "", "sécret", 1, 2},
		{"openssl rsa -traditional -in key.pem | cat cert.pem - > store", "", "", 1, 1},
		{"openssl ecparam -genkey -name secp384r1 > ec.pem; openssl req -x509 -key ec.pem -subj /CN=ec | cat ec.pem - > store", "", "", 1, 1},
		{"openssl req -x509 -newkey ed25519 -passout pass:sécret -subj /CN=ed -keyout ed.pem -out ed.crt; cat ed.* > store", "", "sécret", 1, 1},
	})
}

func TestStoresThatKeytoolWrites(t *testing.T) {
	const (
		keytool  = "keytool -J-XX:TieredStopAtLevel=1 -noprompt -keystore store -storepass secret "
		generate = keytool + "-genkeypair -keyalg EC -dname CN=broker "
		trust    = keytool + "-importcert -alias ca -file ca.pem "
	)
	recipes := []recipe{
		{generate + "-storetype JKS -keypass another", "secret", "another", 1, 1},
		{generate + "-J-Dkeystore.pkcs12.legacy", "secret", "", 1, 1},
		{trust, "secret", "", 0, 1},
		{trust + "-storetype JKS", "", "", 0, 1},
		{generate + "-keypass ignored", "secret", "ignored", 1, 1},
		{trust + "\n" + generate + "-alias a\n" + generate + "-alias b", "secret", "", 2, 3},
		{"keytool -importkeystore -srckeystore source.p12 -srcstorepass source -destkeystore store -deststorepass secret -deststoretype JKS", "secret", "source", 1, 2},
	}
	if testing.Short() {
		recipes = recipes[:3]
	}
	follow(t, recipes)
}

func follow(t *testing.T, recipes []recipe) {
	t.Parallel()
	dir := t.TempDir()
	shell := func(commands string) {
		cmd := process.Command(t.Context(), "sh", "-ec", "rm -f store\n"+commands)
		cmd.Dir = dir
		if _, err := process.Output(cmd); err != nil {
			t.Fatal(err)
		}
	}
	shell(preparation)
	for _, r := range recipes {
		shell(r.commands)
		data := must(os.ReadFile(filepath.Join(dir, "store")))
		keys, errKeys := keystore.Keys(data, r.storePassword, r.keyPassword)
		trusted, errTrusted := keystore.Trusted(data, r.storePassword)
		if len(keys) != r.keys || len(trusted) != r.certificates {
			t.Errorf("%s\ngave %d keys (%v) and %d certificates (%v)", r.commands, len(keys), errKeys, len(trusted), errTrusted)
		}
		if _, err := keystore.Keys(data, "wrong", "wrong"); r.storePassword+r.keyPassword != "" && (err == nil || !strings.Contains(err.Error(), "password is wrong")) {
			t.Errorf("%s\ngave %v for a wrong password", r.commands, err)
		}
	}
}
