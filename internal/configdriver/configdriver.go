// Package configdriver is what the kernel, and no module, does to a broker's config.
package configdriver

import (
	"context"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/sdk"
)

// A Driver keeps a config.Live in line with the cluster. Package config documents the methods where it implements them.
type Driver interface {
	SetPlugin(name string, p *sdk.Plugin) error
	CheckStatic() error
	Attach(ctx context.Context, s coordination.Session, brokerID int32) error
	Follow(ctx context.Context) error

	ReviewTopic(ctx context.Context, c sdk.Change, warn func(string)) (map[string]string, error)
	CreateTopicOp(ctx context.Context, topic string, config map[string]string) (coordination.Op, error)
	LoadTopics(ctx context.Context, names ...string) error
	DropTopics(names ...string)
}
