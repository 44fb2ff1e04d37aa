package childhost

import (
	"context"
	"errors"
	"io"
	"testing"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childwire"
)

// said is a stream with one message.
type said string

func (said) SendMsg(any) error { return io.EOF }

func (s said) RecvMsg(message any) error {
	message.(*wrapperspb.BytesValue).Value = []byte(s)
	return nil
}

// hearing gives a message to session 7, which awaits a get, a list of children and a commit, as calls 1 to 3.
func hearing(message string) (calls []*call, _ error) {
	s := &session{id: 7, changed: make(chan struct{}), slots: make(chan struct{}, 3), calls: map[int64]*call{}}
	for _, request := range []childwire.Request{
		{ID: 1, Call: childwire.Get, Path: "/a"},
		{ID: 2, Call: childwire.Children, Path: "/a"},
		{ID: 3, Call: childwire.Commit, Ops: []childwire.Op{childwire.Op(coordination.Set("/a", nil, 4)), childwire.Op(coordination.CreateSequential("/n", nil))}},
	} {
		c := &call{request: request, done: make(chan struct{})}
		s.calls[request.ID], calls = c, append(calls, c)
		s.slots <- struct{}{}
	}
	news, err := childwire.Receive[childwire.News](said(message))
	if err != nil {
		return calls, err
	}
	return calls, s.hear(news)
}

func replying(reply string) string {
	return `{"state":"connected","session":"7","reply":` + reply + `}`
}

// messages says of each whether it is well-formed.
var messages = map[string]bool{
	`{"state":"in_doubt","session":"7","fired":[99],"later":1}`:                        true,
	replying(`{"id":1,"node":{"version":1,"created":"2","modified":"3"}}`):             true,
	replying(`{"id":2,"names":["a","b"]}`):                                             true,
	replying(`{"id":3,"results":[{"path":"/a","version":5},{"path":"/n0000000001"}]}`): true,
	replying(`{"id":3,"error":{"text":"x","kinds":["bad_version"],"op":1}}`):           true,
	`nonsense`:                                     false,
	`null`:                                         false,
	`{"state":"asleep","session":"7"}`:             false,
	`{"state":"connecting"}`:                       false,
	`{"state":"connected","session":"8"}`:          false,
	replying(`{"id":4}`):                           false,
	replying(`{"id":1}`):                           false,
	replying(`{"id":1,"node":{"version":-1}}`):     false,
	replying(`{"id":1,"node":{"created":"2"}}`):    false,
	replying(`{"id":1,"error":{"op":0}}`):          false,
	replying(`{"id":2,"names":["b","a"]}`):         false,
	replying(`{"id":2,"names":["a","a"]}`):         false,
	replying(`{"id":2,"names":[""]}`):              false,
	replying(`{"id":2,"names":[".."]}`):            false,
	replying(`{"id":2,"names":["a/b"]}`):           false,
	replying(`{"id":3}`):                           false,
	replying(`{"id":3,"error":{"op":2}}`):          false,
	replying(`{"id":3,"error":{"op":-1}}`):         false,
	replying(`{"id":3,"error":{"kinds":["new"]}}`): false,
	replying(`{"id":3,"results":[{"path":"/a","version":6},{"path":"/n0000000001"}]}`): false,
	replying(`{"id":3,"results":[{"path":"/a","version":5},{"path":"/n000000/001"}]}`): false,
}

func TestImpossibleAnswersAreRefused(t *testing.T) {
	for message, good := range messages {
		if _, err := hearing(message); good && err != nil || !good && !errors.Is(err, childwire.ErrMalformed) {
			t.Errorf("%s gave %v", message, err)
		}
	}
}

func TestEveryKindOfErrorArrives(t *testing.T) {
	kinds := []error{
		coordination.ErrNoNode, coordination.ErrNodeExists, coordination.ErrBadVersion, coordination.ErrNotEmpty, coordination.ErrTooLarge,
		coordination.ErrInvalid, coordination.ErrUnknownOutcome, coordination.ErrSessionEnded, coordination.ErrDenied, context.DeadlineExceeded,
	}
	for i, first := range kinds {
		for j, second := range kinds {
			got := childwire.Pack(errors.Join(first, second)).Unpack(nil)
			for k, kind := range kinds {
				if errors.Is(got, kind) != (k == i || k == j) {
					t.Errorf("%q is wrong about being %q", got, kind)
				}
			}
		}
	}
}

func FuzzNews(f *testing.F) {
	for message := range messages {
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message string) {
		calls, err := hearing(message)
		if err != nil && !errors.Is(err, childwire.ErrMalformed) {
			t.Fatal(err)
		}
		for _, c := range calls {
			if c.reply == nil || c.err != nil {
				continue
			}
			if err != nil || c.request.Call == childwire.Get && c.reply.Node == nil || c.request.Call == childwire.Commit && len(c.reply.Results) != 2 {
				t.Fatalf("call %d was given %+v, with %v", c.request.ID, c.reply, err)
			}
		}
	})
}
