//go:build interop

package differential

import (
	"bytes"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func setCredential(user string, mechanism int8, iterations int32) *kmsg.AlterUserSCRAMCredentialsRequest {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Upsertions: []kmsg.AlterUserSCRAMCredentialsRequestUpsertion{{
		Name: user, Mechanism: mechanism, Iterations: iterations, Salt: []byte("salt"), SaltedPassword: bytes.Repeat([]byte{1}, 32*int(mechanism)),
	}}}
}

func deleteCredential(user string, mechanism int8) kmsg.Request {
	return &kmsg.AlterUserSCRAMCredentialsRequest{Deletions: []kmsg.AlterUserSCRAMCredentialsRequestDeletion{{Name: user, Mechanism: mechanism}}}
}

func describeCredentials(users ...string) kmsg.Request {
	req := &kmsg.DescribeUserSCRAMCredentialsRequest{}
	for _, name := range users {
		req.Users = append(req.Users, kmsg.DescribeUserSCRAMCredentialsRequestUser{Name: name})
	}
	return req
}

func userStories() []story {
	return []story{
		{api: kmsg.AlterUserSCRAMCredentials, name: "changes", tell: func(s *session) {
			s.ask("good", setCredential("ann", 2, 8192))
			s.ask("no name", setCredential("", 1, 4096))
			s.ask("unknown mechanism", setCredential("ann", 0, 4096))
			s.ask("too few iterations", setCredential("ann", 1, 4095))
			s.ask("too many iterations", setCredential("ann", 1, 16385))
			s.settle()
			s.ask("all", describeCredentials())
			s.ask("one twice", describeCredentials("ann", "ann"))
			s.ask("delete the other mechanism", deleteCredential("ann", 1))
			s.ask("delete", deleteCredential("ann", 2))
			s.settle()
			s.ask("gone", describeCredentials("ann"))
		}},
		{api: kmsg.SASLHandshake, name: "on a listener without SASL", tell: func(s *session) {
			s.ask("handshake", &kmsg.SASLHandshakeRequest{Mechanism: "PLAIN"})
		}},
		{api: kmsg.SASLAuthenticate, name: "on a listener without SASL", tell: func(s *session) {
			s.ask("token", &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("\x00ann\x00secret")})
		}},
	}
}
