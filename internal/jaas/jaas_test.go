package jaas

import (
	"reflect"
	"strings"
	"testing"
)

const file = "\ufeff" + `// Old { gone.Module required; };
KafkaServer {
  org.apache.kafka.common.security.plain.PlainLoginModule required /* the broker's own */
    username = admin` + "\r\n" + `
    password="a;b}//\"c\\\t\101"
    "user_ana@example.com"='x' user_bo-b="";
  org.apache.kafka.common.security.scram.ScramLoginModule Optional;
};
sasl_ssl.KafkaServer { a.B required; }`

func TestAFileIsReadAsJavaReadsIt(t *testing.T) {
	want := map[string][]Entry{
		"KafkaServer": {
			{"PlainLoginModule", map[string]string{"username": "admin", "password": "a;b}//\"c\\\tA", "user_ana@example.com": "x", "user_bo-b": ""}},
			{"ScramLoginModule", map[string]string{}},
		},
		"sasl_ssl.KafkaServer": {{"B", map[string]string{}}},
	}
	if got, err := ParseFile(file); err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %q, %v", got, err)
	}
}

func TestAFaultyLineIsRefusedWithoutItsPassword(t *testing.T) {
	for line, want := range map[string]string{
		``:                                       "a login module",
		`a.B password="secret";`:                 `a flag such as "required"`,
		`a.B required password="secret"`:         `and ";"`,
		`a.B required password "secret";`:        `name="value"`,
		`a.B required password="secret;`:         `name="value"`,
		`a.B required password=;`:                `name="value"`,
		`a.B required password="${env:secret}";`: "does not expand",
		`a.B required; a.C required x="secret";`: "the one login module",
	} {
		if _, err := ParseLine(line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%s gave %v, want %q", line, err, want)
		}
	}
}

func TestTheCommandLineNamesTheFile(t *testing.T) {
	const option = "-Djava.security.auth.login.config="
	for _, line := range []string{option + "/a", "-Xmx1G " + option + "/b " + option + "=/a", `"` + option + `/a"`, option + "file:/a"} {
		if got := FileOf(line); got != "/a" {
			t.Errorf("%s names %q", line, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	f.Add(file)
	f.Add(`a.B required x="y";`)
	f.Fuzz(func(t *testing.T, text string) {
		_, _ = ParseFile(text)
		if entry, err := ParseLine(text); err == nil && entry.Options == nil {
			t.Fatal("an entry without its map")
		}
	})
}
