//go:build interop

package shipping

import (
	"debug/elf"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestTheArchiveAndThePackageInstall(t *testing.T) {
	dist, root := t.TempDir(), t.TempDir()
	run(t, checkout(t), "make", "dist", "DIST="+dist, "PLATFORMS=linux/"+runtime.GOARCH)
	run(t, dist, "sha256sum", "--check", "SHA256SUMS")

	run(t, root, "tar", "xf", only(t, dist+"/*.tar.gz"))
	binary := only(t, root+"/klamm_*/klamm")
	program, err := elf.Open(binary)
	fixture.Check(t, err)
	defer program.Close()
	if program.Section(".interp") != nil {
		t.Error("the binary is not static")
	}
	serve(t, binary, settings(t, only(t, root+"/klamm_*/configs/standalone.properties"))...)

	run(t, root, "dpkg-deb", "--extract", only(t, dist+"/*.deb"), ".")
	config := root + "/etc/klamm/server.properties"
	fixture.WantText(t, readFile(t, config), "\nlog.dirs=/var/lib/klamm\n")
	fixture.WantText(t, readFile(t, root+"/lib/systemd/system/klamm.service"), "ExecStart=/usr/bin/klamm serve /etc/klamm/server.properties")
	serve(t, root+"/usr/bin/klamm", settings(t, config)...)
}

// settings returns a file's, but for its ports and folders.
func settings(t *testing.T, file string) (lines []string) {
	for line := range strings.Lines(readFile(t, file)) {
		if key, _, ok := strings.Cut(line, "="); ok && !strings.HasPrefix(key, "#") && !strings.Contains(key, "listener") && key != "log.dirs" {
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}

func TestGoInstallsItFromAGitURL(t *testing.T) {
	const module = "github.com/klamm/klamm"
	dir, env := t.TempDir(), strings.Fields(run(t, ".", "go", "env", "GOMODCACHE", "GOPROXY"))
	// A module cache of its own keeps this commit out of the user's, from which it takes the libraries.
	run(t, dir, "GIT_CONFIG_COUNT=1", "GIT_CONFIG_KEY_0=url."+repository(t)+".insteadOf", "GIT_CONFIG_VALUE_0=https://"+module,
		"GOPRIVATE="+module, "GONOSUMDB=*", "GOMODCACHE="+dir+"/cache", "GOPROXY=file://"+env[0]+"/cache/download,"+env[1], "GOBIN="+dir, "CGO_ENABLED=0",
		"go", "install", "-trimpath", "-modcacherw", module+"/cmd/klamm@main")
	binary := filepath.Join(dir, "klamm")
	fixture.WantText(t, run(t, dir, binary, "version"), "klamm v0.0.0-")
	serve(t, binary)
}
