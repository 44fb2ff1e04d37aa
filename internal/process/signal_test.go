package process

import (
	"os"
	"path/filepath"
	"testing"
)

const writerKey = "PROCESS_TEST_WRITER"

// With writerKey, the test binary stands in for a server that is busy on several threads.
func TestMain(m *testing.M) {
	if os.Getenv(writerKey) == "" {
		os.Exit(m.Run())
	}
	for range 4 {
		go func() {
			for {
				_, _ = os.Stdout.WriteString(".")
			}
		}()
	}
	select {}
}

func TestNoThreadRunsOnceFreezeHasReturned(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	s := &Server{Name: "writer", Command: os.Args[:1], Env: []string{writerKey + "=1"}, LogFile: filepath.Join(t.TempDir(), "log")}
	written := func() int64 {
		info, err := os.Stat(s.LogFile)
		check(err)
		return info.Size()
	}
	check(s.Launch())
	defer s.Kill()
	for range 50 {
		for before := written(); written() == before; {
			if !s.Running() {
				t.Fatal("the writer has ended")
			}
		}
		check(s.Freeze())
		frozen := written()
		if !stopped(s.PID()) || written() != frozen {
			t.Fatal("a frozen process runs on")
		}
		check(s.Thaw())
		if stopped(s.PID()) {
			t.Fatal("a thawed process counts as stopped")
		}
	}
	s.Kill()
	check(s.Freeze())
}
