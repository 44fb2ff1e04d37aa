package security_test

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/configwire"
)

type auditLine struct {
	Result, Action, Resource, Name, Detail, Principal, Host, Reason string
	Repeats                                                         int
}

func (r *realm) readAudit(file string) (lines []auditLine) {
	text, err := os.ReadFile(file)
	r.must(err)
	for line := range strings.Lines(string(text)) {
		lines = append(lines, auditLine{})
		r.must(json.Unmarshal([]byte(line), &lines[len(lines)-1]))
	}
	return lines
}

func TestTheAuditLogSaysWhoChangedWhatAndKeepsNoSecret(t *testing.T) {
	file := filepath.Join(t.TempDir(), "logs", "audit.log")
	r := startRealm(t, 1, "audit.log.file="+file, "password.encoder.secret=encoder")
	admin, ana := r.login(r.brokers[0], "admin"), r.login(r.brokers[0], "ana")
	r.want(admin, setConfig(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms", "5000"), nil)
	undo := &kmsg.IncrementalAlterConfigsRequest{Version: 1}
	configwire.Put(&undo.UnknownTags, configwire.Request{Restore: &configwire.Restore{Number: 1, Undo: true}})
	r.want(admin, undo, nil)
	trial := setConfig(kmsg.ConfigResourceTypeTopic, "orders", "retention.ms", "6000")
	trial.ValidateOnly = true
	r.want(admin, trial, nil)
	r.want(admin, setConfig(kmsg.ConfigResourceTypeBroker, "1", "listener.name.plaintext.scram-sha-512.sasl.jaas.config", scramModule+`username="a" password="hunter2";`), nil)
	r.want(admin, setConfig(kmsg.ConfigResourceTypeBroker, "1", "ssl.key.pasword", "hunter2"), kerr.InvalidRequest)
	r.want(admin, setConfig(kmsg.ConfigResourceTypeTopic, "orders", "plugin.erase.keys", strings.Repeat("ab", 32)), nil)
	r.want(admin, r.setPassword("bo", "hunter2"), nil)
	r.want(admin, grant("ana", kmsg.ACLOperationCreate, "new+"), nil)
	r.want(admin, grant("ana", kmsg.ACLOperationDescribe, "new+"), nil)
	r.want(ana, &kmsg.MetadataRequest{Version: 3, Topics: []kmsg.MetadataRequestTopic{{Topic: new("new-1")}}}, nil)
	r.want(ana, &kmsg.MetadataRequest{Version: 3}, nil)
	r.want(ana, describeTopic("a\n{\"result\":\"done\"}"), kerr.TopicAuthorizationFailed)
	r.want(admin, revoke("new"), nil)
	_, err := r.admin().CreateTopic(r.ctx, 2, 1, map[string]*string{"segment.ms": new("9000")}, "fresh")
	r.must(err)
	r.wantLogin(r.brokers[0], "ana", "hunter2", false)

	var got strings.Builder
	for _, l := range r.readAudit(file)[2:] {
		fmt.Fprintf(&got, "%s %s %s %q: %s, by %s at %s\n", l.Result, l.Action, l.Resource, l.Name, l.Detail, l.Principal, l.Host)
	}
	const want = `done scram.bootstrap.users User "ana": set SCRAM-SHA-512, by  at 
done IncrementalAlterConfigs Topic "orders": set retention.ms=5000, by User:admin at 127.0.0.1
done IncrementalAlterConfigs Topic "orders": undo change 1, by User:admin at 127.0.0.1
done IncrementalAlterConfigs Broker "1": set listener.name.plaintext.scram-sha-512.sasl.jaas.config=[hidden], by User:admin at 127.0.0.1
failed IncrementalAlterConfigs Broker "1": set ssl.key.pasword=[hidden], by User:admin at 127.0.0.1
done IncrementalAlterConfigs Topic "orders": set plugin.erase.keys=[hidden], by User:admin at 127.0.0.1
done AlterUserSCRAMCredentials User "bo": set SCRAM-SHA-512, by User:admin at 127.0.0.1
done CreateACLs Topic "new": Prefixed: Allow Create from host * to User:ana, by User:admin at 127.0.0.1
done CreateACLs Topic "new": Prefixed: Allow Describe from host * to User:ana, by User:admin at 127.0.0.1
done AutoCreateTopic Topic "new-1": , by User:ana at 127.0.0.1
refused Metadata Topic "a\n{\"result\":\"done\"}": needs Describe, by User:ana at 127.0.0.1
done DeleteACLs Topic "new": Prefixed: Allow Create from host * to User:ana, by User:admin at 127.0.0.1
done DeleteACLs Topic "new": Prefixed: Allow Describe from host * to User:ana, by User:admin at 127.0.0.1
done CreateTopics Topic "fresh": partitions=2, replication.factor=1, segment.ms=9000, by User:admin at 127.0.0.1
refused Authenticate  "": SCRAM-SHA-512, by User:ana at 127.0.0.1
`
	if got.String() != want {
		t.Errorf("the audit log has:\n%s", &got)
	}
	if text, _ := os.ReadFile(file); strings.Contains(string(text)+r.brokers[0].Log(), "hunter2") {
		t.Error("a secret was logged")
	}
}

func TestAFloodOfRefusalsIsCountedAndHidesNoChange(t *testing.T) {
	file := filepath.Join(t.TempDir(), "audit.log")
	r := startRealm(t, 1, "audit.log.file="+file)
	b := r.brokers[0]
	flood := &kmsg.MetadataRequest{Version: 12}
	for i := range 5000 {
		flood.Topics = append(flood.Topics, kmsg.MetadataRequestTopic{Topic: new(fmt.Sprint(i, strings.Repeat("x", 500)))})
	}
	for range 2 {
		r.want(r.login(b, "ana"), flood, kerr.TopicAuthorizationFailed)
	}
	r.want(r.login(b, "admin"), deleteUser("ana"), nil)
	b.Stop()

	lines, refusals, changes := r.readAudit(file), 0, 0
	for _, l := range lines {
		if l.Result == "refused" {
			refusals += max(l.Repeats, 1)
		} else if l.Detail == "delete SCRAM-SHA-512" && len(l.Name) < 400 {
			changes++
		}
	}
	if len(lines) > 500 || refusals != 10_000 || changes != 1 {
		t.Errorf("%d lines tell of %d refusals and %d changes", len(lines), refusals, changes)
	}
}

func TestTheAuditLogHeedsItsSettingsAndNotTheLogLevel(t *testing.T) {
	for setting, want := range map[string]bool{"log.level=ERROR": true, "audit.log.enable=false": false} {
		if log := startRealm(t, 1, setting).brokers[0].Log(); strings.Contains(log, "msg=audit result=done") != want {
			t.Errorf("with %s, the broker's log has:\n%s", setting, log)
		}
	}

	dir := t.TempDir()
	file := filepath.Join(dir, "audit.log")
	r := startRealm(t, 1, "audit.log.file="+file, "audit.log.max.bytes=4096")
	admin, many := r.login(r.brokers[0], "admin"), &kmsg.CreateACLsRequest{Version: 3}
	for i := range 300 {
		many.Creations = append(many.Creations, grant(fmt.Sprint("user", i), kmsg.ACLOperationRead, "orders").Creations...)
	}
	r.want(admin, many, nil)
	files, err := os.ReadDir(dir)
	r.must(err)
	for _, f := range files {
		if info, err := f.Info(); err != nil || len(files) != 10 || info.Size() > 4096 || info.Mode().Perm() != 0o600 {
			t.Errorf("one of %d files is %v, %v", len(files), info, err)
		}
	}

	r.must(os.Rename(file, file+".moved"))
	r.want(admin, deleteUser("ana"), nil)
	if lines := r.readAudit(file); len(lines) != 1 || lines[0].Name != "ana" {
		t.Errorf("after the file was moved, the new one has %v", lines)
	}
	r.must(os.RemoveAll(dir))
	r.want(admin, deleteUser("broker"), nil)
	if !strings.Contains(r.brokers[0].Log(), "name=broker") {
		t.Error("a line that the file could not take is lost")
	}
}
