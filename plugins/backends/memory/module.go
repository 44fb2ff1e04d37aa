// Package memory adds the coordination backend "memory", which keeps nothing.
package memory

import (
	"context"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/kernel"
)

// Module gives each broker an empty tree of its own.
var Module kernel.Module = module{}

// Shared stands in for [Module]. The brokers that are given one tree form a cluster. The tree is
// usually a [*memory.Tree], or a test's wrapper around one, and must outlast its Close.
func Shared(tree coordination.Backend) kernel.Module { return module{shared: tree} }

type module struct{ shared coordination.Backend }

func (module) Manifest() kernel.Manifest { return kernel.Manifest{Name: "memory"} }

func (m module) Open(h *kernel.Host) error {
	h.AddBackend("memory", kernel.Backend{Private: m.shared == nil, Open: func(context.Context) (coordination.Backend, error) {
		if m.shared != nil {
			return m.shared, nil
		}
		return memory.New(), nil
	}})
	return nil
}
