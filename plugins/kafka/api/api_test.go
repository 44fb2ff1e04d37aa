package api

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

type readOnly struct{}

func (readOnly) Allows(a kernel.Access) bool { return a.Operation == kernel.Read }

func heartbeat(*Call, *kmsg.HeartbeatRequest, *kmsg.HeartbeatResponse) Completion { return nil }

func wantPanic(t *testing.T, text string, f func()) {
	t.Helper()
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, text) {
			t.Errorf("got panic %q, want one with %q", got, text)
		}
	}()
	f()
}

func TestMalformedEntriesAreRefused(t *testing.T) {
	table := NewTable(readOnly{})
	wantPanic(t, "access rule", func() { Serve(table, Spec{}, heartbeat) })
	wantPanic(t, "no versions 0 to 99", func() { Serve(table, Spec{Max: 99, Public: true}, heartbeat) })
	wantPanic(t, "not answered by", func() {
		Serve(table, Spec{Public: true}, func(*Call, *kmsg.HeartbeatRequest, *kmsg.FetchResponse) Completion { return nil })
	})
	Serve(table, Spec{Public: true, Fallback: true}, heartbeat)
	Serve(table, Spec{Max: 3, Public: true}, heartbeat)
	if got := table.Entry(kmsg.Heartbeat).Max; got != 3 {
		t.Errorf("the fallback stayed: its last version is %d", got)
	}
	wantPanic(t, "twice", func() { Serve(table, Spec{Public: true}, heartbeat) })
}

func TestCallAsksOnlyForStatedRights(t *testing.T) {
	table := NewTable(readOnly{})
	Serve(table, Spec{Needs: []Need{Group(kernel.Read), Group(kernel.Delete)}}, heartbeat)
	c := table.NewCall(table.Entry(kmsg.Heartbeat), 0, Caller{})
	if !c.Allows(Group(kernel.Read), "g") || !errors.Is(c.Authorize(Group(kernel.Delete), "g"), kerr.GroupAuthorizationFailed) {
		t.Error("the authorizer's answers were not passed on")
	}
	if got := c.AuthorizedOperations(kernel.TopicResource, "t"); got != 1<<kmsg.ACLOperationRead {
		t.Errorf("authorized operations are %b", got)
	}
	wantPanic(t, "doesn't state", func() { c.Allows(Topic(kernel.Read), "t") })
}

func TestHandlerMayKeepItsRequest(t *testing.T) {
	table := NewTable(readOnly{})
	var kept []byte
	Serve(table, Spec{Public: true}, func(_ *Call, req *kmsg.SASLAuthenticateRequest, _ *kmsg.SASLAuthenticateResponse) Completion {
		kept = req.SASLAuthBytes
		return nil
	})
	e, body := table.Entry(kmsg.SASLAuthenticate), (&kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte("kept")}).AppendTo(nil)
	_, _, err := e.Handler(table.NewCall(e, 0, Caller{}), body)
	if clear(body); err != nil || string(kept) != "kept" {
		t.Errorf("kept %q, %v", kept, err)
	}
}

func TestCodes(t *testing.T) {
	for err, want := range map[error]int16{
		nil: 0, errors.New("other"): -1, batch.ErrTruncated: 2, &storage.Damage{}: 2,
		refusal.InvalidTopic.Because("why"):           17,
		fmt.Errorf("write: %w", storage.ErrDiskFull):  56,
		Errorf(kerr.SecurityDisabled, "why"):          54,
		&batch.RejectedError{Err: batch.ErrTimestamp}: 32,
	} {
		if got := Code(err); got != want {
			t.Errorf("%v has code %d, want %d", err, got, want)
		}
	}
}

func TestCodesComeBackAsTheirCauses(t *testing.T) {
	for _, row := range codes {
		back := Error(row.code.Code)
		if Code(back) != row.code.Code {
			t.Errorf("%s came back as %v", row.code.Message, back)
		}
		if reason, ok := errors.AsType[refusal.Reason](row.cause); ok && reason != refusal.CoordinationUnavailable && !errors.Is(back, reason) {
			t.Errorf("%q came back as %v", reason, back)
		}
	}
	if Error(0) != nil || !errors.Is(Error(56), storage.ErrOffline) || !errors.Is(Error(1), storage.ErrOutOfRange) || Error(30000) == nil {
		t.Error("success, a storage error or an unknown code came back wrong")
	}
}

func TestMessageFitsAProtocolString(t *testing.T) {
	if got := len(*Message(errors.New(strings.Repeat("é", 40_000)))); got > 1<<15-1 {
		t.Errorf("a message of %d bytes", got)
	}
}
