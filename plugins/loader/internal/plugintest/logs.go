package plugintest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A scenario writes maxWritten bytes at most, counting recordBytes for each record besides its value.
const (
	maxWritten  = 256 << 20
	recordBytes = 256
)

func (p *player) write(_ context.Context, args []string) error {
	records, err := parseRecords(args, p.now())
	if err == nil {
		err = p.append(records)
	}
	if err == nil && p.refusal == "" && p.plugin.Produce != nil {
		p.say("accepted")
	}
	return err
}

// fill writes records whose keys are key-0 to key-9 in turn.
func (p *player) fill(_ context.Context, args []string) error {
	count, err := parseCount(args[0])
	size, shift := int64(100), args[1:]
	if err == nil && len(shift) > 0 && !strings.HasPrefix(shift[0], "@") {
		size, err = parseSize(shift[0])
		shift = shift[1:]
	}
	if err != nil {
		return err
	}
	model, err := parseRecords(append([]string{"k=v"}, shift...), p.now())
	if err != nil || len(model) > 1 {
		return errors.Join(err, errors.New("write this step as: fill COUNT [SIZE] [@SPAN]"))
	}
	if size > maxWritten || count > (maxWritten-p.written)/(size+recordBytes) {
		return fmt.Errorf("a scenario may write %s, and this is more", human.Size(maxWritten))
	}
	p.written += count * (size + recordBytes)
	model[0].Value, p.refusal = bytes.Repeat([]byte("x"), int(size)), ""
	for done, perBatch := int64(0), max(64<<10/(size+recordBytes), 1); done < count && err == nil && p.refusal == ""; done += perBatch {
		records := slices.Repeat(model, int(min(perBatch, count-done)))
		for i := range records {
			records[i].Key = fmt.Appendf(nil, "key-%d", (done+int64(i))%10)
		}
		err = p.append(records)
	}
	return err
}

// append takes the way of a producer's batch, through the topic's checks.
func (p *player) append(records []batch.Record) error {
	leader, err := p.Partitions().Leader(p.current.ID(), storage.NoEpoch)
	if err != nil {
		return err
	}
	_, err = leader.Append(partition.Write{Batch: batch.Build(batch.BuildOptions{}, records...), UseReserve: true, Principal: kernel.Anonymous})
	p.refusal = ""
	if rejected, ok := errors.AsType[*batch.RejectedError](err); ok && len(rejected.Records) > 0 {
		first := rejected.Records[0]
		p.refusal = fmt.Sprintf("record %d, %s: %s", first.Index, brief(records[first.Index]), first.Message)
	} else if errors.Is(err, refusal.PolicyViolation) {
		p.refusal = err.Error()
	} else {
		return err
	}
	p.say("refused: %s", p.refusal)
	return nil
}

func brief(r batch.Record) string {
	const most = 48
	if text := []rune(spell(r)); len(text) > most {
		return string(text[:most]) + "..."
	}
	return spell(r)
}

func (p *player) commit(_ context.Context, args []string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	group, tp := args[0], p.current.ID()
	if args[1] == "unknown" {
		p.commits[group] = nil
		return nil
	}
	if p.commits[group] == nil {
		p.commits[group] = map[storage.TopicPartition]storage.Offset{}
	}
	if delete(p.commits[group], tp); args[1] == "none" {
		return nil
	}
	offset, err := parseCount(args[1])
	p.commits[group][tp] = storage.Offset(offset)
	return err
}

func (p *player) disk(_ context.Context, args []string) error {
	size, err := parseSize(args[0])
	p.diskBytes.Store(max(size, 1))
	return err
}

func (p *player) wait(_ context.Context, args []string) error {
	span, err := parseSpan(args[0])
	if err == nil && span < 0 {
		return errors.New("the clock can't go back: date a record with @-SPAN instead")
	}
	p.millis.Add(span.Milliseconds())
	return err
}

// read returns copies of a log's keys and values, with their offsets.
func read(log *storage.Log) (records []batch.Record, _ error) {
	for b, err := range log.Batches(0, log.Offsets().End) {
		if err != nil {
			return nil, err
		}
		for r, err := range b.Records() {
			if err != nil {
				return nil, err
			}
			records = append(records, batch.Record{Offset: r.Offset, Key: bytes.Clone(r.Key), Value: bytes.Clone(r.Value)})
		}
	}
	return records, nil
}

func (p *player) expect(_ context.Context, args []string) error {
	what, want := args[0], args[1:]
	switch {
	case what == "accepted" && len(want) == 0:
		if p.refusal != "" {
			return fmt.Errorf("expected it to be accepted, but it was refused: %s", p.refusal)
		}
		return nil
	case what == "refused":
		if p.refusal == "" {
			return errors.New("expected it to be refused, but it was accepted")
		}
		if text := strings.Join(want, " "); !strings.Contains(p.refusal, text) {
			return fmt.Errorf("expected a refusal with %q, but it is: %s", text, p.refusal)
		}
		return nil
	case what != "log" && (len(want) != 1 || !slices.Contains([]string{"count", "start", "hold"}, what)):
		return fmt.Errorf("write this step as: expect %s", verbs()["expect"].usage)
	case p.current == nil:
		return errNoTopic
	}
	got, err := p.observe(what)
	if err != nil || slices.Equal(got, want) {
		return err
	}
	return fmt.Errorf("expected %[1]s %.300[2]s, but got %[1]s %.300[3]s", what, strings.Join(want, " "), strings.Join(got, " "))
}

func (p *player) observe(what string) (words []string, _ error) {
	switch cut := p.cuts[p.current.ID().Topic]; {
	case what == "start":
		return []string{fmt.Sprint(p.current.Offsets().Start)}, nil
	case what == "hold" && cut.Hold:
		return []string{fmt.Sprint(cut.HoldFrom)}, nil
	case what == "hold":
		return []string{"none"}, nil
	}
	records, err := read(p.current)
	if what == "count" {
		return []string{fmt.Sprint(len(records))}, err
	}
	for _, r := range records {
		words = append(words, spell(r))
	}
	return words, err
}
