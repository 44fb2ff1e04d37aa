package cluster

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAnExportReplacesOnlyAPlainFile(t *testing.T) {
	dir := t.TempDir()
	write := func(text string) func(io.Writer) error {
		return func(w io.Writer) error { _, err := io.WriteString(w, text); return err }
	}
	file, link := filepath.Join(dir, "file"), filepath.Join(dir, "link")
	if err := os.Symlink(file, link); err != nil {
		t.Fatal(err)
	}
	if err := replaceFile(link, write("lost")); !strings.Contains(fmt.Sprint(err), "no plain file") {
		t.Errorf("a link to nothing gave %v", err)
	}
	for _, name := range []string{file, link} {
		err := replaceFile(name, write(name))
		if text, _ := os.ReadFile(file); err != nil || string(text) != name {
			t.Errorf("after an export to %s the file holds %q (%v)", name, text, err)
		}
	}
}

func TestMetadataCommandsRefuseAnAddressThatTheyWouldIgnore(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, args := range []string{"export - --bootstrap-server localhost:0", "import - --zookeeper localhost:0", "migrate --to a --command-config b"} {
		cmd := module{}.CommandsFor(nil)[0]
		cmd.SilenceErrors, cmd.SilenceUsage = true, true
		cmd.SetArgs(strings.Fields("metadata --json " + args))
		if err := cmd.ExecuteContext(t.Context()); !strings.Contains(fmt.Sprint(err), "has no effect here") {
			t.Errorf("%s: got %v", args, err)
		}
	}
}

func TestMetadataCommandsRefuseTheMemoryBackend(t *testing.T) {
	cmd := metadataCommand(nil, new(options))
	cmd.SilenceErrors, cmd.SilenceUsage = true, true
	cmd.SetArgs([]string{"export", "-", "--override", "coordination.backend=memory"})
	if err := cmd.ExecuteContext(t.Context()); !strings.Contains(fmt.Sprint(err), "keeps nothing") {
		t.Errorf("got %v", err)
	}
}
