// Package story runs tests that are written as scripts with recorded output.
//
// In a script, a line that starts with "> " is a command, and the indented lines below it are what it printed.
// Other lines are prose. go test -update records the output, to be reviewed in the diff.
package story

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "record the output of the scripts in testdata")

// Run plays each testdata/*.txt in a subtest. begin sets the scene, and returns what runs one command.
func Run(t *testing.T, begin func(t *testing.T) (run func(words []string) (printed []string))) {
	t.Helper()
	paths, _ := filepath.Glob("testdata/*.txt")
	if len(paths) == 0 {
		t.Fatal("no scripts in testdata")
	}
	for _, path := range paths {
		t.Run(filepath.Base(path), func(t *testing.T) {
			want, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			got := play(string(want), begin(t))
			if *update {
				err = os.WriteFile(path, []byte(got), 0o644)
			} else if got != string(want) {
				t.Errorf("the output differs; review it after go test -update:\n%s", got)
			}
			if err != nil {
				t.Fatal(err)
			}
		})
	}
}

func play(script string, run func([]string) []string) string {
	var out strings.Builder
	for line := range strings.Lines(script) {
		if !strings.HasPrefix(line, "  ") {
			out.WriteString(line)
		}
		if command, ok := strings.CutPrefix(line, "> "); ok {
			for _, printed := range run(strings.Fields(command)) {
				out.WriteString("  " + printed + "\n")
			}
		}
	}
	return out.String()
}
