package security_test

import (
	"regexp"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/scramcred"
)

func (r *realm) setPassword(user, password string) *kmsg.AlterUserSCRAMCredentialsRequest {
	salted, err := scramcred.SHA512.Salt(password, scramcred.MinIterations)
	r.must(err)
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{
		{Name: user, Mechanism: 2, Iterations: int32(salted.Iterations), Salt: salted.Salt, SaltedPassword: salted.Password},
	}}
}

func deleteUser(user string) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: user, Mechanism: 2}}}
}

func (r *realm) wantLogin(b *brokertest.Broker, user, password string, want bool) {
	r.t.Helper()
	if _, err := r.tryLogin(b, user, password); (err == nil) != want {
		r.t.Errorf("%s logs in to broker %d with %s: %v", user, b.ID, password, err)
	}
}

func TestAChangeToAUserHoldsOnEveryBrokerOnceItIsAnswered(t *testing.T) {
	r := startRealm(t, 3)
	admin := r.login(r.brokers[1], "admin")
	const user = "bo b*/é"
	r.want(admin, r.setPassword(user, "first"), nil)
	r.wantLogin(r.brokers[2], user, "first", true)
	node, err := r.session().Get(r.ctx, "/config/users/bo%20b%2A%2F%C3%A9")
	r.must(err)
	kafkas := `^{"version":1,"config":{"SCRAM-SHA-512":"salt=[\w+/=]+,stored_key=[\w+/]{86}==,server_key=[\w+/]{86}==,iterations=4096"}}$`
	if !regexp.MustCompile(kafkas).Match(node.Data) {
		t.Errorf("the node holds %s", node.Data)
	}

	r.want(admin, r.setPassword(user, "second"), nil)
	r.wantLogin(r.brokers[0], user, "first", false)
	r.wantLogin(r.brokers[0], user, "second", true)
	r.want(admin, deleteUser(user), nil)
	r.wantLogin(r.brokers[2], user, "second", false)
	r.want(admin, deleteUser(user), kerr.ResourceNotFound)
}

func TestAFirstUserIsMadeOnce(t *testing.T) {
	r := startRealm(t, 1)
	b := r.brokers[0]
	admin := r.login(b, "admin")
	r.want(admin, deleteUser("ana"), nil)
	r.want(admin, r.setPassword("admin", "changed"), nil)
	r.want(admin, r.setPassword("bo", "own"), nil)

	b.Settings["scram.bootstrap.users"] += ",SCRAM-SHA-512=[name=rescue,password=new],SCRAM-SHA-512=[name=bo,password=other]"
	b.Restart()
	r.wantLogin(b, "ana", "ana-secret", false)
	r.wantLogin(b, "admin", "admin-secret", false)
	r.wantLogin(b, "admin", "changed", true)
	r.wantLogin(b, "bo", "own", true)
	r.wantLogin(b, "rescue", "new", true)

	delete(b.Settings, "scram.bootstrap.users")
	b.Restart()
	r.wantLogin(b, "rescue", "new", true)
}

func TestAUsersChangeIsMadeWholeOrNotAtAll(t *testing.T) {
	r := startRealm(t, 1)
	admin := r.login(r.brokers[0], "admin")
	type upsertion = kmsg.AlterUserSCRAMCredentialsRequestUpsertion
	for _, c := range []struct {
		spoil func(*upsertion)
		want  error
	}{
		{func(*upsertion) {}, kerr.DuplicateResource},
		{func(u *upsertion) { u.Mechanism = 3 }, kerr.UnsupportedSaslMechanism},
		{func(u *upsertion) { u.Mechanism = 1 }, kerr.UnacceptableCredential}, // Its hash is too long for that.
		{func(u *upsertion) { u.Iterations = 4095 }, kerr.UnacceptableCredential},
		{func(u *upsertion) { u.Iterations = 16385 }, kerr.UnacceptableCredential},
		{func(u *upsertion) { u.Salt = nil }, kerr.UnacceptableCredential},
	} {
		req := r.setPassword("ana", "changed")
		req.Upsertions = append(req.Upsertions, req.Upsertions[0])
		c.spoil(&req.Upsertions[1])
		r.want(admin, req, c.want)
	}
	r.want(admin, r.setPassword("", "default"), kerr.UnacceptableCredential)
	r.wantLogin(r.brokers[0], "ana", "ana-secret", true)
}
