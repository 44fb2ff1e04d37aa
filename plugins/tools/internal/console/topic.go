package console

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/wake"
)

// ErrNoTopic is the error for a topic that is not there, and has not been created in time.
var ErrNoTopic = errors.New("does not exist")

// doubtAfter is when a topic that is slow to appear is suspected of never doing so.
const doubtAfter = 200 * time.Millisecond

// AwaitTopic describes a topic. With create it asks the cluster for one that is missing, and waits for it as long as
// patience lasts: Kafka answers alike whether or not it has begun to create it.
func AwaitTopic(ctx context.Context, client *kgo.Client, name string, create bool, patience time.Duration) (t kmsg.MetadataResponseTopic, err error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &name}}, create
	start, doubted := time.Now(), false
	for pause := time.Millisecond; ; pause = min(2*pause, doubtAfter) {
		resp, err := req.RequestWith(ctx, client)
		if err != nil {
			return t, fmt.Errorf("look up the topic %q: %w", name, err)
		}
		if len(resp.Topics) != 1 {
			return t, fmt.Errorf("look up the topic %q: the broker's answer leaves it out", name)
		}
		t, err = resp.Topics[0], clientflags.Error(resp.Topics[0].ErrorCode, nil)
		if err == nil {
			return t, nil
		}
		unknown := errors.Is(err, kerr.UnknownTopicOrPartition)
		if unknown && !doubted && time.Since(start) > doubtAfter && len(resp.Brokers) > 0 {
			configs, _ := kadm.NewClient(client).DescribeBrokerConfigs(ctx, resp.Brokers[0].NodeID) // The user may lack the right.
			doubted, create = true, configValue(configs, "auto.create.topics.enable") != "false"
		}
		switch late := time.Since(start) >= patience; {
		case unknown && (!create || late):
			return t, fmt.Errorf("the topic %q %w", name, ErrNoTopic)
		case late || !kerr.IsRetriable(err):
			return t, fmt.Errorf("the topic %q: %w", name, err)
		case !wake.Sleep(ctx, pause):
			return t, ctx.Err()
		}
	}
}

// TopicConfig returns one of a topic's settings, or "" if the cluster doesn't tell.
func TopicConfig(ctx context.Context, client *kgo.Client, topic, key string) string {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	configs, _ := kadm.NewClient(client).DescribeTopicConfigs(ctx, topic) // The user may lack the right.
	return configValue(configs, key)
}

func configValue(resources kadm.ResourceConfigs, key string) string {
	for _, resource := range resources {
		for _, c := range resource.Configs {
			if c.Key == key {
				return c.MaybeValue()
			}
		}
	}
	return ""
}

// Outlast returns a context that ends some time after ctx, for the work that an interrupt should let finish.
func Outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	longer, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		wake.Sleep(longer, grace)
		cancel()
	})
	return longer, func() {
		stop()
		cancel()
	}
}

// CatchBrokenPipe makes a write to a closed standard output fail, where it would end the process.
func CatchBrokenPipe() (restore func()) {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGPIPE)
	return func() { signal.Stop(signals) }
}

// Shared returns a writer that takes one write at a time.
func Shared(w io.Writer) io.Writer { return &shared{w: w} }

type shared struct {
	mu sync.Mutex
	w  io.Writer
}

func (s *shared) Write(p []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.w.Write(p)
}
