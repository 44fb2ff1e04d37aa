package sample

import (
	"context"

	"github.com/klamm/klamm/plugins/internal/traffic"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// A Scope says how much detail a [Usage] has beyond the broker's own figures.
type Scope struct {
	// AllTopics asks for the figures of each topic. Topic asks for those of one, and the sizes of its logs.
	AllTopics bool   `json:"all_topics"`
	Topic     string `json:"topic"`
}

// Usage is what one broker holds and serves now.
type Usage struct {
	Rates
	Folders  []Folder              `json:"folders"`
	Topics   map[string]TopicUsage `json:"topics,omitempty"`
	LogBytes map[int32]int64       `json:"log_bytes,omitempty"`
}

// Rates are per second, over the last sampling interval.
type Rates struct {
	BytesIn   float64 `json:"bytes_in"`
	BytesOut  float64 `json:"bytes_out"`
	RecordsIn float64 `json:"records_in"`
}

// Add adds other to r.
func (r *Rates) Add(other Rates) {
	*r = Rates{r.BytesIn + other.BytesIn, r.BytesOut + other.BytesOut, r.RecordsIn + other.RecordsIn}
}

// A Folder is one of log.dirs. TotalBytes and FreeBytes are its file system's.
type Folder struct {
	Path       string `json:"path"`
	Error      string `json:"error,omitempty"`
	Logs       int    `json:"logs"`
	LogBytes   int64  `json:"log_bytes"`
	TotalBytes int64  `json:"total_bytes"`
	FreeBytes  int64  `json:"free_bytes"`
}

// UsedBytes is the file system's, so it counts other programs' files too.
func (f Folder) UsedBytes() int64 { return f.TotalBytes - f.FreeBytes }

// Tight is the use above which a disk deserves a look.
func (f Folder) Tight() int64 { return f.TotalBytes / 100 * 85 }

// TopicUsage counts the bytes of every replica, and the offsets between start and watermark once for each partition.
type TopicUsage struct {
	Rates
	Bytes   int64 `json:"bytes"`
	Records int64 `json:"records"`
}

// Add adds other to u.
func (u *TopicUsage) Add(other TopicUsage) {
	u.Rates.Add(other.Rates)
	u.Bytes, u.Records = u.Bytes+other.Bytes, u.Records+other.Records
}

const askUsage = api.Question[Scope, Usage]("console.usage")

// Usage asks every live broker.
func (s *Sampler) Usage(ctx context.Context, scope Scope) []api.Answer[Usage] {
	ctx, cancel := context.WithTimeout(ctx, askWait)
	defer cancel()
	return askUsage.AskAll(ctx, s.link, scope)
}

func (s *Sampler) usage(_ context.Context, scope Scope) (Usage, error) {
	u := Usage{Topics: map[string]TopicUsage{}, LogBytes: map[int32]int64{}}
	for _, dir := range s.host.Partitions().Dirs() {
		folder := Folder{Path: dir.Path, Logs: len(dir.LogBytes), TotalBytes: dir.TotalBytes, FreeBytes: dir.FreeBytes}
		if dir.Err != nil {
			folder.Error = dir.Err.Error()
		}
		for tp, bytes := range dir.LogBytes {
			folder.LogBytes += bytes
			if tp.Topic == scope.Topic {
				u.LogBytes[tp.Partition] = bytes
			}
			if scope.AllTopics || tp.Topic == scope.Topic {
				topic := u.Topics[tp.Topic]
				topic.Add(TopicUsage{Bytes: bytes, Records: s.records(tp)})
				u.Topics[tp.Topic] = topic
			}
		}
		u.Folders = append(u.Folders, folder)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	for name, counts := range s.latest {
		u.Add(s.rates(counts))
		if topic, ok := u.Topics[name]; ok {
			topic.Rates = s.rates(counts)
			u.Topics[name] = topic
		}
	}
	return u, nil
}

// records returns 0 unless this broker leads the partition.
func (s *Sampler) records(tp storage.TopicPartition) int64 {
	leader, err := s.host.Partitions().Leader(tp, storage.NoEpoch)
	if err != nil {
		return 0
	}
	log := leader.Offsets()
	return int64(max(log.HighWatermark-log.Start, 0))
}

func (s *Sampler) rates(c traffic.Counts) Rates {
	seconds := s.interval.Seconds()
	return Rates{float64(c.BytesIn) / seconds, float64(c.BytesOut) / seconds, float64(c.RecordsIn) / seconds}
}
