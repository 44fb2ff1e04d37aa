package keystore_test

import (
	"crypto/x509"
	"errors"
	"os"
	"slices"
	"strings"
	"testing"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm/klamm/internal/keystore"
	"github.com/klamm/klamm/internal/testcert"
)

const password = "sécret"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// stores returns one key with a chain of three in each format, as other code than ours writes them.
func stores(t testing.TB) (all map[string][]byte, chain []*x509.Certificate) {
	root := testcert.New(t, "root")
	issuer := root.Issue(t, "issuer", func(c *x509.Certificate) { c.IsCA = true })
	id, unrelated := issuer.Issue(t, "broker"), testcert.New(t, "unrelated")
	pem := string(slices.Concat(root.Certificate, unrelated.Certificate, id.Certificate, id.Key, issuer.Certificate))
	all = map[string][]byte{
		"PEM":               []byte(pem),
		"PEM from Windows":  []byte("\ufeffBag Attributes\r\n" + strings.ReplaceAll(pem, "\n", "\r\n")),
		"PEM on one line":   []byte(strings.ReplaceAll(pem, "\n", "")),
		"PEM with escapes":  []byte(strings.ReplaceAll(pem, "\n", `\n`)),
		"PEM as a property": []byte(strings.ReplaceAll(pem, "\n", " \\\n  ")),
	}
	for name, encoder := range map[string]*pkcs12.Encoder{"RC2": pkcs12.LegacyRC2, "3DES": pkcs12.LegacyDES, "AES": pkcs12.Modern2023, "PBMAC1": pkcs12.Modern2026} {
		others := []*x509.Certificate{unrelated.Pair.Leaf, root.Pair.Leaf, issuer.Pair.Leaf}
		all["PKCS12 with "+name] = must(encoder.WithIterations(2).Encode(id.Pair.PrivateKey, id.Pair.Leaf, others, password))
	}
	return all, []*x509.Certificate{id.Pair.Leaf, issuer.Pair.Leaf, root.Pair.Leaf}
}

func TestEachFormatYieldsTheKeyWithItsChainInOrder(t *testing.T) {
	all, chain := stores(t)
	for name, data := range all {
		keys, err := keystore.Keys(data, password, "")
		if err != nil || !slices.EqualFunc(keys[0].Certificate, chain, func(der []byte, c *x509.Certificate) bool { return slices.Equal(der, c.Raw) }) {
			t.Errorf("%s gave %d keys, %v", name, len(keys), err)
		}
		if trusted, err := keystore.Trusted(data, password); len(trusted) != 4 {
			t.Errorf("as a trust store, %s gave %d certificates, %v", name, len(trusted), err)
		}
		for _, wrong := range []string{"", "wrong"} {
			if _, err := keystore.Keys(data, wrong, password); strings.HasPrefix(name, "PKCS12") && !errors.Is(err, keystore.ErrStorePassword) {
				t.Errorf("%s with the password %q gave %v", name, wrong, err)
			}
		}
	}
}

func TestJKSHasAPasswordForItsKeyAndOneForItself(t *testing.T) {
	data := must(os.ReadFile(testcert.New(t, "broker").JKS(t, "store", "key")))
	for passwords, want := range map[[2]string]error{
		{"store", "key"}: nil, {"", "key"}: nil, {"store", ""}: keystore.ErrKeyPassword, {"key", "key"}: keystore.ErrStorePassword,
	} {
		if _, err := keystore.Keys(data, passwords[0], passwords[1]); !errors.Is(err, want) {
			t.Errorf("%q gave %v, want %v", passwords, err, want)
		}
	}
}

func TestAFileThatIsCutShortIsRefused(t *testing.T) {
	all, _ := stores(t)
	for _, data := range [][]byte{all["PKCS12 with AES"], must(os.ReadFile(testcert.New(t, "broker").JKS(t, "pw", "pw")))} {
		for size := range data {
			if _, err := keystore.Trusted(data[:size], ""); err == nil {
				t.Fatalf("%d of %d bytes passed", size, len(data))
			}
		}
	}
}

func FuzzKeys(f *testing.F) {
	all, _ := stores(f)
	for _, data := range all {
		f.Add(data, password)
	}
	f.Add(must(pkcs12.LegacyRC2.WithIterations(1).EncodeTrustStore([]*x509.Certificate{testcert.New(f, "ca").Pair.Leaf}, "")), "")
	f.Add(must(os.ReadFile(testcert.New(f, "broker").JKS(f, "pw", "pw"))), "pw")
	f.Fuzz(func(t *testing.T, data []byte, password string) {
		// Without the store's password no checksum stands between the fuzzer and the parsers.
		for _, storePassword := range []string{"", password} {
			if keys, err := keystore.Keys(data, storePassword, password); err == nil && keys[0].Leaf == nil {
				t.Fatal("a key without a certificate")
			}
		}
	})
}
