package tool

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/spf13/cobra"
)

func TestLongWorkShowsProgressAndEveryFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out, notes strings.Builder
		cmd := &cobra.Command{}
		cmd.SetOut(&out)
		cmd.SetErr(&notes)
		err := newSession(cmd, nil, false).run(t.Context(), func(_ context.Context, s *Session) error {
			for i, name := range []string{"a", "b"} {
				s.Doing("%d of 2 done", i)
				time.Sleep(2500 * time.Millisecond)
				s.Printf("%s\n", name)
				s.Fail(errors.New(name + " failed"))
			}
			return nil
		})
		if want := "[2s] 0 of 2 done\n[4s] 1 of 2 done\nklamm: a failed\n"; out.String() != "a\nb\n" || notes.String() != want || Message(err) != "b failed" {
			t.Errorf("got %q, %q and %v", &out, &notes, err)
		}
	})
}
