package embedded

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFileIsFoundWhateverTheOrderOfLogDirs(t *testing.T) {
	dirs := []string{t.TempDir(), t.TempDir()}
	first, second := filepath.Join(dirs[0], fileName), filepath.Join(dirs[1], fileName)
	for _, step := range []struct{ want, create string }{{first, second}, {second, first}} {
		if got, err := locate(dirs); got != step.want {
			t.Fatalf("got %q, %v; want %q", got, err, step.want)
		}
		if err := os.WriteFile(step.create, nil, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	if _, err := locate(dirs); err == nil || !strings.Contains(err.Error(), first) || !strings.Contains(err.Error(), second) {
		t.Fatalf("two files gave %v", err)
	}
}
