// Package process is the module that runs plugins as child processes, over go-plugin and gRPC.
package process

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"log/slog"
	"strings"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/runtimes"
)

// Module runs the executables in plugin.dir, and starts them again when they end.
var Module kernel.Module = module{}

var checksums = config.List("plugin.checksums", nil,
	"SHA-256 sums, in hex. If any are listed, an executable in plugin.dir is started only while it has one of them.", config.Check(checkSums))

func checkSums(list string) error {
	for sum := range strings.SplitSeq(list, ",") {
		if b, err := hex.DecodeString(strings.TrimSpace(sum)); err != nil || len(b) != 0 && len(b) != sha256.Size {
			return errors.New("each item must be 64 hex digits, as sha256sum prints them")
		}
	}
	return nil
}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "process", Needs: []string{"loader"}, Keys: []config.Declared{checksums}}
}

func (m module) Open(h *kernel.Host) error { return runtimes.Register(h, m) }

func (module) RuntimeKind() runtimes.Kind { return runtimes.Process }

func (module) OpenRuntime(o runtimes.Options) (runtimes.Runtime, error) {
	r := runtime{logger: cmp.Or(o.Logger, slog.Default())}
	for _, sum := range checksums.Get(o.Settings) {
		r.checksums = append(r.checksums, strings.ToLower(sum))
	}
	return r, nil
}

type runtime struct {
	logger    *slog.Logger
	checksums []string
}

func (r runtime) Load(ctx context.Context, f runtimes.File) (runtimes.Loaded, error) {
	c, err := start(ctx, f.Path, r.checksums, r.logger.With("file", f.Path))
	if err != nil {
		return runtimes.Loaded{}, err
	}
	return runtimes.Loaded{Plugin: c.plugin, Close: c.close, Fault: func() error {
		_, err := c.supervisor.Child()
		return err
	}}, nil
}

func (runtime) Close() error { return nil }
