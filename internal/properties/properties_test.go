package properties_test

import (
	"errors"
	"fmt"
	"testing"

	"github.com/klamm/klamm/internal/properties"
)

func TestEntriesFollowJavasRules(t *testing.T) {
	for file, want := range map[string]string{
		"a=1\n\n# c\n! d\nb:2\rc 3\r\nd":  `1:"a"="1" 5:"b"="2" 6:"c"="3" 7:"d"="" `,
		" \ta \t= = b ":                   `1:"a"="= b " `,
		"a=1,\\\r\n   2,\\\n\t#3\nb=\\\\": `1:"a"="1,2,#3" 4:"b"="\\" `,
		"ke\\\n  y=v":                     `1:"key"="v" `,
		"# goes on? \\\na=1":              `2:"a"="1" `,
		"a=1\\\n\nb=2\\":                  `1:"a"="1" 3:"b"="2" `,
		`a\ b\:c\=d=\t\x\u00e9`:           `1:"a b:c=d"="\txé" `,
		`a=\ud83d\ude00${HOME}`:           `1:"a"="😀${HOME}" `,
		"=v":                              `1:""="v" `,
		"a=caf\xe9\nb=café":               `1:"a"="café" 2:"b"="café" `,
		"\xfe\xff\x00a\x00=\x00\xe9":      `1:"a"="é" `,
	} {
		entries, err := properties.Parse([]byte(file))
		got := ""
		for _, e := range entries {
			got += fmt.Sprintf("%d:%q=%q ", e.Line, e.Key, e.Value)
		}
		if err != nil || got != want {
			t.Errorf("Parse(%q) = %s, %v; want %s", file, got, err, want)
		}
	}
}

func TestBadUnicodeEscapeNamesItsLine(t *testing.T) {
	for _, line := range []string{`a=\u12`, `a=\u12g4`, `\users=1`, `a=\u+123`, `a=\u1_23`} {
		_, err := properties.ParseMap([]byte("\n" + line))
		if syntax, ok := errors.AsType[*properties.SyntaxError](err); !ok || syntax.Line != 2 {
			t.Errorf("%s: got %v, want an error in line 2", line, err)
		}
	}
}

func TestOnlyStrayBackslashesAreDoubted(t *testing.T) {
	for raw, doubtful := range map[string]bool{
		`D:\kafka`: true, `C:\temp`: true, `/a,C:\new`: true, `logs\kafka`: true,
		`C:\\temp`: false, `PLAINTEXT\://host\:9092`: false, `line\nline`: false, `\u00e9`: false, `a#b`: false,
	} {
		if got := (properties.Entry{Raw: raw}).Doubt(); (got != "") != doubtful {
			t.Errorf("Doubt of %s = %q", raw, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"a=1\\\r\n b\n#c", "\xff\xfea\x00", `\u00e9\ :\\\`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		entries, _ := properties.Parse(file)
		line := 0
		for _, e := range entries {
			if e.Line <= line {
				t.Fatalf("line %d follows line %d", e.Line, line)
			}
			line = e.Line
			e.Doubt()
		}
	})
}
