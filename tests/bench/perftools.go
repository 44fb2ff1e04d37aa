package main

import (
	"context"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/realkafka"
)

const (
	perfRecords     = 1_500_000
	perfRecordBytes = 1000
)

// Each of these finds a tool's count of records, and its records a second. The consumer's leaves out the time to join its group.
var (
	producerSummary = regexp.MustCompile(`(\d+) records sent, ([\d.]+) records/sec.* 99th`)
	consumerSummary = regexp.MustCompile(`(?m)^(?:[^,]+, ){4}(\d+), (?:[^,]+, ){4}([\d.]+)$`)
)

// confirmWithPerfTools runs Kafka's own load tools. Their JVM takes most of the machine, so the brokers' CPU says more than their speed.
func confirmWithPerfTools(ctx context.Context, t *trial) error {
	release, err := realkafka.Install(ctx, realkafka.V4)
	if err != nil {
		return err
	}
	tools := []struct {
		name, flags string
		summary     *regexp.Regexp
	}{
		{"kafka-producer-perf-test", fmt.Sprintf("--record-size %d --throughput -1 --command-property batch.size=131072", perfRecordBytes), producerSummary},
		{"kafka-consumer-perf-test", "", consumerSummary},
	}
	for i := range t.fewRounds() + 1 { // The first round warms the broker.
		tp, err := t.createTopic(ctx, 4)
		if err != nil {
			return err
		}
		for _, tool := range tools {
			flags := strings.Fields(fmt.Sprintf("--bootstrap-server %s --topic %s --num-records %d %s", t.anyAddr(), tp.name, perfRecords, tool.flags))
			var out string
			r, err := t.timed(func() (err error) {
				out, err = release.Run(ctx, tool.name, flags...)
				return err
			})
			if err != nil {
				return err
			}
			found := tool.summary.FindStringSubmatch(out)
			if found == nil || found[1] != strconv.Itoa(perfRecords) {
				return fmt.Errorf("%s did not get through %d records: %s", tool.name, perfRecords, out)
			}
			rate, err := strconv.ParseFloat(found[2], 64)
			if err != nil {
				return err
			}
			if r.bytes, r.elapsed = perfRecords*perfRecordBytes, time.Duration(perfRecords/rate*float64(time.Second)); i > 0 {
				t.recordRound(tool.name, goals{}, r)
			}
		}
		if err := tp.remove(ctx); err != nil {
			return err
		}
	}
	return nil
}
