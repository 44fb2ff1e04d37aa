//go:build interop

package main

import (
	"crypto/rand"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/coordination/child"
	"github.com/klamm/klamm/coordination/child/childtest"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/internal/realkafka"
)

func TestConformance(t *testing.T) {
	executable := filepath.Join(t.TempDir(), "zookeeper-backend")
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", executable, ".").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	server := startZooKeeper(t)
	coordinationtest.Run(t, func(t *testing.T) coordinationtest.Store {
		return childtest.Store(t, executable, map[string]string{
			"connect": server + "/" + rand.Text(), "session.timeout.ms": "8000",
			"digest.username": "klamm", "digest.password": "secret", "set.acl": "true",
		})
	})
}

// startZooKeeper is the one part that a copy outside Klamm's module must replace.
func startZooKeeper(t *testing.T) (addr string) {
	kafka, err := realkafka.Install(t.Context(), realkafka.V3)
	if err != nil {
		t.Fatal(err)
	}
	server, err := kafka.NewZooKeeper(t.TempDir())
	if err == nil {
		err = server.Start(t.Context())
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Kill)
	return server.Addr
}

func TestMistakesAreNamed(t *testing.T) {
	for want, settings := range map[string]map[string]string{
		"set connect":                  {},
		"chroot: no such setting":      {"connect": "localhost", "chroot": "/kafka"},
		"is no number of milliseconds": {"connect": "localhost", "connection.timeout.ms": "-1"},
		"set both digest.username":     {"connect": "localhost", "digest.password": "secret"},
		"ACLs need an identity":        {"connect": "localhost", "set.acl": "true"},
	} {
		if _, err := open(t.Context(), child.Config{Settings: settings}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v gave %v, want %q", settings, err, want)
		}
	}
}
