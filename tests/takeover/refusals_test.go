//go:build interop

package takeover

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// testRefusals runs on what a stopped Kafka has left. Each case adds a setting, a node or a file, and takes it away again.
func (e *estate) testRefusals(t *testing.T) {
	for _, c := range []struct {
		want, setting, node, file string
		content                   []byte
	}{
		{want: "Kerberos", setting: "sasl.enabled.mechanisms=GSSAPI"},
		{want: "Java class", setting: "create.topic.policy.class.name=com.example.Policy"},
		{want: "tiered storage", setting: "remote.log.storage.system.enable=true"},
		{want: "inter-broker protocol", setting: "inter.broker.protocol.version=2.8"},
		{want: "older than v2", setting: "log.message.format.version=0.10.2"},
		{want: "migration to KRaft", setting: "zookeeper.metadata.migration.enable=true"},
		{want: "the cluster has ACLs", setting: "authorizer.class.name="},
		{want: "belongs to broker 1, not 2", setting: "broker.id=2"},
		{want: "the coordination store is empty", setting: "zookeeper.connect=" + e.connect + "-mistyped"},
		{want: "migration to KRaft", node: "/migration", content: []byte(`{"version":0,"kraft_controller_id":3000}`)},
		{want: "delegation token", node: "/delegation_token/tokens/one", content: []byte(`{}`)},
		{want: "tiered storage", node: "/config/topics/cold", content: []byte(`{"version":1,"config":{"remote.storage.enable":"true"}}`)},
		{want: "between log folders", file: "ledger-0.0123456789abcdef0123456789abcdef-future/00000000000000000000.log"},
		{want: "older than v2", file: "ancient-0/00000000000000000000.log", content: messageV1("from 2016")},
	} {
		var args []string
		undo := func() error { return nil }
		switch file := filepath.Join(e.DataDir, c.file); {
		case c.setting != "":
			args = []string{"--override", c.setting}
		case c.node != "":
			fixture.Check(t, coordination.EnsurePath(t.Context(), e.session, path.Dir(chroot+c.node)))
			_, err := e.session.Commit(t.Context(), coordination.Create(chroot+c.node, c.content))
			fixture.Check(t, err)
			undo = func() error {
				_, err := e.session.Commit(t.Context(), coordination.Delete(chroot+c.node, coordination.AnyVersion))
				return err
			}
		default:
			fixture.Check(t, os.Mkdir(filepath.Dir(file), 0o755))
			fixture.Check(t, os.WriteFile(file, c.content, 0o644))
			undo = func() error { return os.RemoveAll(filepath.Dir(file)) }
		}
		e.wantUntouched(t, func() {
			for _, verb := range []string{"check", "serve"} {
				out, err := fixture.Klamm(t).Command(fixture.Context(t), append([]string{verb, e.ConfigFile}, args...)...).CombinedOutput()
				if fixture.WantText(t, string(out), c.want); err == nil {
					t.Errorf("%s passes %+v", verb, c)
				}
			}
		})
		fixture.Check(t, undo())
	}
	e.wantUntouched(t, func() {
		out, err := e.check(t)
		fixture.Check(t, err)
		t.Log(out)
	})
}

// wantUntouched compares the log folder and all of ZooKeeper before and after f.
func (s *seat) wantUntouched(t *testing.T, f func()) {
	t.Helper()
	before := slices.Concat(files(t, s.DataDir), s.nodes(t, "/"))
	f()
	after := slices.Concat(files(t, s.DataDir), s.nodes(t, "/"))
	if !slices.Equal(before, after) {
		changed := slices.DeleteFunc(slices.Concat(before, after), func(line string) bool { return slices.Contains(before, line) && slices.Contains(after, line) })
		t.Errorf("something was written: %q", changed)
	}
}

func files(t *testing.T, root string) (lines []string) {
	fixture.Check(t, filepath.Walk(root, func(name string, info fs.FileInfo, err error) error {
		if err == nil {
			content, _ := os.ReadFile(name) // A folder has none.
			lines = append(lines, fmt.Sprintf("%s %v %x", name, info.ModTime(), sha256.Sum256(content)))
		}
		return err
	}))
	return lines
}

func (z site) nodes(t *testing.T, parent string) (lines []string) {
	names, err := z.session.Children(t.Context(), parent)
	fixture.Check(t, err)
	for _, name := range names {
		if child := path.Join(parent, name); child != "/zookeeper" {
			node, err := z.session.Get(t.Context(), child)
			fixture.Check(t, err)
			lines = append(append(lines, fmt.Sprint(child, " ", node.Modified)), z.nodes(t, child)...)
		}
	}
	return lines
}

// messageV1 is a log entry of Kafka 0.10, which 3.9 still reads.
func messageV1(value string) []byte {
	be := binary.BigEndian
	body := append(be.AppendUint32(be.AppendUint32(be.AppendUint64([]byte{1, 0}, 1_451_606_400_000), 0), uint32(len(value))), value...)
	return append(be.AppendUint32(be.AppendUint32(make([]byte, 8), uint32(4+len(body))), crc32.ChecksumIEEE(body)), body...)
}
