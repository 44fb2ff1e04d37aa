package console_test

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
)

func cpuTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkPages has 10,000 partitions on one broker, with two records in each and a group that is behind in all.
func BenchmarkPages(b *testing.B) {
	for _, topics := range []int{1, 2000} {
		b.Run(fmt.Sprint(topics, "-topics"), func(b *testing.B) {
			v := startLarge(b, topics, int32(10_000/topics))
			for _, path := range []string{
				"/", "/topics", "/topics/t0", "/topics/t0/messages", "/topics/t0/segments", "/topics/t0/config", "/groups", "/group?id=all",
			} {
				b.Run(strings.ReplaceAll(path, "/", "_"), func(b *testing.B) {
					v.get(path).ok()
					began := cpuTime(b)
					for b.Loop() {
						v.get(path).ok()
					}
					b.ReportMetric((cpuTime(b)-began).Seconds()*1000/float64(b.N), "cpu-ms/op")
				})
			}
			b.Run("idle", func(b *testing.B) {
				time.Sleep(15 * time.Second) // The lag is sampled once more after the last commit.
				began := cpuTime(b)
				for b.Loop() {
					time.Sleep(5 * time.Second)
				}
				b.ReportMetric((cpuTime(b)-began).Seconds()*1000/b.Elapsed().Seconds(), "cpu-ms/s")
			})
		})
	}
}

func startLarge(b *testing.B, topics int, partitions int32) *visitor {
	o := options()
	delete(o.Settings, "console.sample.ms")
	v := visit(b, brokertest.Start(b, o))
	var names []string
	var records []*kgo.Record
	var offsets kadm.Offsets
	for i := range topics {
		names = append(names, fmt.Sprint("t", i))
		for p := range partitions {
			records = append(records, &kgo.Record{Topic: names[i], Partition: p}, &kgo.Record{Topic: names[i], Partition: p})
			offsets.AddOffset(names[i], p, 1, -1)
		}
	}
	v.admin.SetTimeoutMillis(int32(5 * time.Minute / time.Millisecond))
	created, err := v.admin.CreateTopics(b.Context(), partitions, 1, nil, names...)
	check(b, err)
	check(b, created.Error())
	v.produce(records...)
	v.eventually("the commits are taken", func() bool { return v.admin.CommitAllOffsets(b.Context(), "all", offsets) == nil })
	return v
}
