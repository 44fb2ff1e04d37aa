//go:build interop

package properties_test

import (
	"fmt"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/properties"
)

func TestRandomFilesAreReadAsJavaReadsThem(t *testing.T) {
	pieces := []string{
		"a", "b", "t", "n", "0", "\xe9", "=", ":", " ", "\t", "\f", "#", "!",
		`\`, `\`, `\`, "\n", "\n", "\r", "\r\n", `\u00e9`, `\ud83d\ude00`, `\u`,
	}
	random := rand.New(rand.NewPCG(1, 1))
	files := make([]string, 50_000)
	var input strings.Builder
	for i := range files {
		for range random.IntN(14) {
			files[i] += pieces[random.IntN(len(pieces))]
		}
		// Half of a surrogate pair has no spelling in Go, so no backslash may escape the first half.
		files[i] = strings.ReplaceAll(files[i], `\\ud83d`, `\a\ud83d`)
		if lines := strings.FieldsFunc(files[i], func(r rune) bool { return r == '\n' || r == '\r' }); len(lines) > 0 &&
			strings.TrimLeft(lines[len(lines)-1], " \t\f") == `\` {
			files[i] += "\n\n" // Java makes an empty key of a lone backslash at the very end.
		}
		fmt.Fprintf(&input, "%x\n", files[i])
	}
	java := exec.CommandContext(t.Context(), "java", "testdata/Load.java")
	java.Stdin = strings.NewReader(input.String())
	output, err := java.Output()
	if err != nil {
		t.Fatal(err)
	}
	wrong := 0
	for i, want := range strings.Split(string(output), "\n")[:len(files)] {
		values, err := properties.ParseMap([]byte(files[i]))
		var entries []string
		for key, value := range values {
			entries = append(entries, fmt.Sprintf("%x=%x", key, value))
		}
		if slices.Sort(entries); err != nil {
			entries = []string{"refused"}
		}
		if got := strings.Join(entries, " "); got != want {
			t.Errorf("%q: got %q, Java has %q", files[i], got, want)
			if wrong++; wrong == 10 {
				return
			}
		}
	}
}
