package txn

import (
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"pgregory.net/rapid"

	"github.com/klamm/klamm/internal/story"
	"github.com/klamm/klamm/storage"
)

// A scene is one id, whose clock counts seconds, and whose new producer ids count from 100.
type scene struct {
	Txn
	now    time.Time
	unused int64
}

func newScene() *scene { return &scene{Txn: Unknown(), now: time.UnixMilli(0), unused: 100} }

func (s *scene) take(next *Txn, answer error) error {
	if next != nil {
		s.Txn = *next
	}
	return answer
}

func (s *scene) init(claim Producer) error {
	err := s.take(s.Init(s.now, claim, time.Minute, NoID))
	if errors.Is(err, ErrNeedsID) {
		err = s.take(s.Init(s.now, claim, time.Minute, s.unused))
		s.unused++
	}
	return err
}

func partitions(numbers ...int32) []storage.TopicPartition {
	return AppendPartitions(nil, "t", numbers)
}

// run plays a command such as "add 100/0 1 2", whose second word is a producer's id and epoch.
func (s *scene) run(words []string) (answer error) {
	p, numbers := Nobody, []int32{}
	for _, word := range words[1:] {
		if n, err := strconv.Atoi(word); err == nil {
			numbers = append(numbers, int32(n))
		} else if _, err := fmt.Sscanf(word, "%d/%d", &p.ID, &p.Epoch); err != nil {
			return err
		}
	}
	switch words[0] {
	case "init":
		return s.init(p)
	case "add":
		return s.take(s.Add(s.now, p, partitions(numbers...)))
	case "commit", "abort":
		return s.take(s.End(s.now, p, words[0] == "commit"))
	case "markers":
		return s.take(s.Complete(s.now), nil)
	case "wait":
		s.now = s.now.Add(time.Duration(numbers[0]) * time.Second)
		return s.take(s.TimeOut(s.now), nil)
	case "epoch":
		s.Producer.Epoch = int16(numbers[0])
	case "reload":
		_, s.Txn, answer = Decode(Key("id"), s.Value())
	default:
		return errors.New("there is no such command")
	}
	return answer
}

func TestStories(t *testing.T) {
	story.Run(t, func(*testing.T) func([]string) []string {
		s := newScene()
		return func(words []string) (printed []string) {
			before := string(s.Value())
			if err := s.run(words); err != nil {
				wire, _ := errors.AsType[*kerr.Error](err)
				printed = append(printed, wire.Message)
			}
			if string(s.Value()) != before {
				printed = append(printed, fmt.Sprintf("%s %d/%d %v", s.State, s.Producer.ID, s.Producer.Epoch, s.Partitions))
			}
			return printed
		}
	})
}

// Any producer that the id has ever had sends any request, in any order.
func TestADecisionStandsAndOnlyTheLatestProducerActs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScene()
		_ = s.init(Nobody)
		s.Producer.Epoch = rapid.SampledFrom([]int16{0, lastEpoch - 2}).Draw(t, "first epoch")
		given := []Producer{s.Producer}
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			before, p := s.Txn, rapid.SampledFrom(given[max(0, len(given)-3):]).Draw(t, "producer")
			command := rapid.SampledFrom([]string{"init", "init anew", "add", "add", "commit", "abort", "markers", "wait", "reload"}).Draw(t, "command")
			words := []string{command, fmt.Sprintf("%d/%d", p.ID, p.Epoch), fmt.Sprint(rapid.IntRange(0, 70).Draw(t, "number"))}
			switch {
			case command == "init anew":
				words = []string{"init"}
			case command == "markers" && !s.Ending():
				continue
			}
			err := s.run(words)
			changed := string(s.Value()) != string(before.Value())
			switch {
			case before.Ending() && changed && command != "markers":
				t.Fatalf("%s changes the decided %+v to %+v", words, before, s.Txn)
			case before.State == Ongoing && s.State != Ongoing && !s.Ending(), s.State == PrepareCommit && changed && command != "commit":
				t.Fatalf("%s takes %+v to %+v", words, before, s.Txn)
			case err != nil && changed && !errors.Is(err, kerr.ConcurrentTransactions):
				t.Fatalf("%s is refused with %v, but changes %+v to %+v", words, err, before, s.Txn)
			case p != given[len(given)-1] && before.State == Ongoing && changed && command != "init anew" && command != "wait":
				t.Fatalf("%s of a fenced producer changes %+v to %+v", words, before, s.Txn)
			case s.Producer.ID == before.Producer.ID && s.Producer.Epoch < before.Producer.Epoch:
				t.Fatalf("%s lowers the epoch of %+v", words, before)
			case words[0] == "init" && err == nil && s.Producer.Epoch > lastEpoch:
				t.Fatalf("%+v has no epoch left to be fenced with", s.Producer)
			case words[0] == "init" && err == nil && s.Producer != given[len(given)-1]:
				given = append(given, s.Producer)
			}
		}
	})
}
