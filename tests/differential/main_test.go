//go:build interop

// Package differential tells the same stories to Klamm and to Kafka 4, and compares their answers field by field.
//
// To add a story, add it to the list of its API. It runs once for each version of that API that both brokers advertise.
// A difference that is meant goes into intended_test.go, with its reason.
package differential

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

var show = flag.Bool("show", false, "log every field of Kafka's answers")

func TestMain(m *testing.M) { fixture.Main(m) }

// A story is a conversation with one broker.
type story struct {
	api        kmsg.Key
	name       string
	from       int16 // The first version in which it makes sense.
	until      int16 // The last one, unless it is 0.
	newestOnly bool  // For a story that is slow, or in which the version plays no part.
	tell       func(*session)
}

func stories() []story {
	return slices.Concat(
		connectionStories(), metadataStories(), produceStories(), fetchStories(), offsetStories(), topicStories(),
		membershipStories(), commitStories(), configStories(), quotaStories(), userStories(), transactionStories(),
	)
}

func TestKlammAnswersAsKafkaDoes(t *testing.T) {
	settings := []string{"group.initial.rebalance.delay.ms=0", "log.retention.hours=100"}
	kafka, klamm := fixture.KafkaBroker(t, settings...), fixture.Broker(t, settings...)
	shared := sharedVersions(advertised(t, kafka), advertised(t, klamm))
	excuses := intended()

	told := map[kmsg.Key]bool{}
	for number, story := range stories() {
		told[story.api] = true
		t.Run(story.api.Name()+"/"+story.name, func(t *testing.T) {
			span, ok := shared[story.api]
			if !ok || span.max < story.from {
				t.Fatalf("Klamm does not advertise %s v%d or newer", story.api.Name(), story.from)
			}
			if story.until > 0 {
				span.max = min(span.max, story.until)
			}
			first := max(span.min, story.from)
			if story.newestOnly || testing.Short() {
				first = span.max
			}
			found := map[string][]int16{} // A difference is reported once, with all its versions.
			for version := first; version <= span.max; version++ {
				versions := newest(shared)
				versions[story.api] = version
				prefix := fmt.Sprintf("s%dv%d-", number, version)
				var want, got transcript
				var both sync.WaitGroup
				both.Go(func() { want = play(t.Context(), story, kafka, versions, prefix, true) })
				both.Go(func() { got = play(t.Context(), story, klamm, versions, prefix, fixture.OnKafka()) })
				both.Wait()
				if *show {
					t.Logf("v%d:\n%s", version, want)
				}
				for _, d := range compare(want, got) {
					if !excuses.cover(story.api.Name()+"/"+story.name, d) {
						found[d.String()] = append(found[d.String()], version)
					}
				}
			}
			for _, text := range slices.Sorted(maps.Keys(found)) {
				t.Errorf("%s %v", text, found[text])
			}
		})
	}

	if fixture.OnKafka() || strings.Contains(flag.Lookup("test.run").Value.String(), "/") {
		return
	}
	for api := range shared {
		if !told[api] {
			t.Errorf("both brokers serve %s, but no story compares them", api.Name())
		}
	}
	for _, e := range excuses {
		if !e.used && !testing.Short() {
			t.Errorf("this intended difference is gone; remove it: %s", e.why)
		}
	}
}

type versionSpan struct{ min, max int16 }

func advertised(t *testing.T, broker *process.Broker) map[kmsg.Key]versionSpan {
	conn, err := rawkafka.Dial(fixture.Context(t), broker.Addr)
	fixture.Check(t, err)
	defer conn.Close()
	response, err := conn.Do(fixture.Context(t), kmsg.NewPtrApiVersionsRequest())
	fixture.Check(t, err)
	spans := map[kmsg.Key]versionSpan{}
	for _, api := range response.(*kmsg.ApiVersionsResponse).ApiKeys {
		spans[kmsg.Key(api.ApiKey)] = versionSpan{api.MinVersion, api.MaxVersion}
	}
	return spans
}

func sharedVersions(a, b map[kmsg.Key]versionSpan) map[kmsg.Key]versionSpan {
	shared := map[kmsg.Key]versionSpan{}
	for api, x := range a {
		if y, ok := b[api]; ok && max(x.min, y.min) <= min(x.max, y.max) {
			shared[api] = versionSpan{max(x.min, y.min), min(x.max, y.max)}
		}
	}
	return shared
}

func newest(spans map[kmsg.Key]versionSpan) map[kmsg.Key]int16 {
	versions := map[kmsg.Key]int16{}
	for api, span := range spans {
		versions[api] = span.max
	}
	return versions
}
