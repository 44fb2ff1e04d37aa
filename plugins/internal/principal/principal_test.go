package principal

import (
	"encoding/asn1"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// A sample is a subject, rules, and the user that Kafka makes of them.
type sample struct {
	subject     []byte
	rules, user string
}

const noMatch = "(none)"

// subject takes its parts in the order of a certificate, which is the reverse of how they are written.
func subject(parts ...relativeNameSET) []byte {
	der, err := asn1.Marshal(parts)
	if err != nil {
		panic(err)
	}
	return der
}

func part(tag int, value string, oid ...int) relativeNameSET {
	return relativeNameSET{{Type: oid, Value: asn1.RawValue{Tag: tag, Bytes: []byte(value)}}}
}

func samples() []sample {
	text := func(number int, value string) relativeNameSET {
		return part(asn1.TagUTF8String, value, 2, 5, 4, number)
	}
	cn := func(value string) relativeNameSET { return text(3, value) }
	domain := func(value string) relativeNameSET {
		return part(asn1.TagIA5String, value, 0, 9, 2342, 19200300, 100, 1, 25)
	}
	ana := subject(text(6, "DE"), text(10, "Example"), text(11, "Apps"), cn("Ana"))
	return []sample{
		{ana, "DEFAULT", "CN=Ana,OU=Apps,O=Example,C=DE"},
		{subject(cn("Ana"), text(7, "Bonn"), text(8, "NRW"), text(9, "Weg 1")), "", "STREET=Weg 1,ST=NRW,L=Bonn,CN=Ana"},
		{subject(domain("com"), domain("example"), part(asn1.TagUTF8String, "ana", 0, 9, 2342, 19200300, 100, 1, 1)), "", "UID=ana,DC=example,DC=com"},
		{subject(cn("Ana"), part(asn1.TagIA5String, "a@b", 1, 2, 840, 113549, 1, 9, 1)), "", "1.2.840.113549.1.9.1=#1603614062,CN=Ana"},
		{subject(cn("Ana"), part(asn1.TagPrintableString, "7", 2, 5, 4, 5)), "", "2.5.4.5=#130137,CN=Ana"},
		{subject(text(10, "Example, Inc."), cn(`  a=b+c#<d>;"e"\ `)), "", `CN=\ \ a\=b\+c\#\<d\>\;\"e\"\\\ ,O=Example\, Inc.`},
		{subject(cn("Zoë 李")), "", "CN=Zoë 李"},
		{subject(slices.Concat(cn("a"), text(11, "b"))), "", "CN=a+OU=b"},

		{ana, "RULE:^CN=(.*?),OU=Apps.*$/$1/", "Ana"},
		{ana, "RULE:^CN=(.*?),OU=Other.*$/$1/ , RULE:^CN=(.*?),OU=(.*?),.*$/$1@$2/L, DEFAULT", "ana@apps"},
		{ana, `RULE:^.*[Cc][Nn]=([a-zA-Z0-9.]*).*$/$1_x/U`, "ANA_X"},
		{ana, `RULE:CN=(\w{1,3}),.*/apps\/$1/`, "apps/Ana"},
		{ana, `RULE:CN=(?<name>\w+),.*/${name}/`, "Ana"},
		{ana, `RULE:CN=(\w+),.*/$10\$/`, "Ana0$"},
		{ana, `RULE:CN=(\w+),.*/$1$2/`, "Ana$2"},
		{ana, "RULE:CN=Ana/ana/,DEFAULT", "CN=Ana,OU=Apps,O=Example,C=DE"},
		{ana, "RULE:CN=Ana/ana/", noMatch},
	}
}

func TestSubjectsBecomeTheUsersThatKafkaMakes(t *testing.T) {
	for _, s := range samples() {
		name, _ := DistinguishedName(s.subject)
		rules, err := ParseRules(s.rules)
		if err != nil {
			t.Fatal(err)
		}
		if user, err := rules.Apply(name); user != s.user && (err == nil || s.user != noMatch) {
			t.Errorf("%s under %q is %q, %v; want %q", name, s.rules, user, err, s.user)
		}
	}
}

func TestFaultyRulesAreRefused(t *testing.T) {
	for rules, want := range map[string]string{"default": "as DEFAULT", "RULE:a/b": "RULE:pattern", "RULE:a/b/X": "L or U", "RULE:(/b/": "missing closing"} {
		if _, err := ParseRules(rules); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gave %v", rules, err)
		}
	}
}

func FuzzPrincipal(f *testing.F) {
	for _, s := range samples() {
		f.Add(s.subject, s.rules)
	}
	f.Fuzz(func(t *testing.T, subject []byte, text string) {
		name, _ := DistinguishedName(subject)
		rules, _ := ParseRules(text)
		if user, err := rules.Apply(name); err == nil && user == "" {
			t.Fatal("a user without a name")
		}
	})
}
