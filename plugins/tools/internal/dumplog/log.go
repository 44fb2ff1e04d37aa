package dumplog

import (
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"path/filepath"
	"strconv"

	"github.com/klamm/klamm/plugins/tools/internal/render"
	"github.com/klamm/klamm/storage/batch"
)

func (d *dumper) log(ctx context.Context, f *file) error {
	start := f.base
	if first := f.header(0); start < 0 && first != nil { // A copy under another name.
		start = first.BaseOffset()
	}
	d.printf("Log starting offset: %d\n", max(0, start))
	previous := int64(-1)
	for position := int64(0); position < min(f.size, d.maxBytes); {
		if err := cmp.Or(d.stopped(ctx), f.err); err != nil {
			return err
		}
		b := f.batch(position)
		if b == nil {
			position = d.skipDamage(ctx, f, position)
			continue
		}
		end := position + int64(len(b))
		if end > d.maxBytes {
			break
		}
		sound := b.Verify() == nil
		d.batch(b, position, sound)
		if d.deep {
			previous = d.records(b, position, previous)
		}
		if !sound {
			d.problem("", "The batch at position %d of %s fails its CRC.", position, d.path)
			end = f.nextSound(ctx, position+1, end) // Its length may be what is wrong.
		}
		position = end
	}
	return nil
}

// skipDamage reports the bytes up to the next sound batch, and returns its position.
func (d *dumper) skipDamage(ctx context.Context, f *file, position int64) int64 {
	next, name := f.nextSound(ctx, position+1, f.size), filepath.Base(d.path)
	if ctx.Err() != nil || f.err != nil {
		return next
	}
	if next == f.size {
		d.printf("Found %d invalid bytes at the end of %s\n", next-position, name)
	} else {
		d.printf("Found %d invalid bytes at position %d of %s\n", next-position, position, name)
	}
	d.emit("invalid", "position", position, "size", next-position)
	d.problems++
	if head := f.at(position, magicAt+1); position == 0 && head != nil && head[magicAt] < 2 && binary.BigEndian.Uint32(head[8:]) > 0 {
		d.note("", "If Kafka 0.10 or older wrote %s, it is in a format that only kafka-dump-log.sh reads.", d.path)
	}
	return next
}

// optional returns a number as Java prints an OptionalLong, and for JSON.
func optional(n int64, present bool) (string, any) {
	if !present {
		return "OptionalLong.empty", nil
	}
	return fmt.Sprintf("OptionalLong[%d]", n), n
}

func (d *dumper) batch(b batch.View, position int64, sound bool) {
	horizonText, horizon := optional(b.DeleteHorizon())
	crc, clock := int64(binary.BigEndian.Uint32(b[magicAt+1:])), render.TimestampType(b.LogAppendTime())
	if d.json {
		d.emit("batch", "base_offset", b.BaseOffset(), "last_offset", b.LastOffset(), "count", b.Count(),
			"base_sequence", b.BaseSequence(), "last_sequence", b.LastSequence(), "producer_id", b.ProducerID(), "producer_epoch", b.ProducerEpoch(),
			"leader_epoch", b.LeaderEpoch(), "transactional", b.Transactional(), "control", b.Control(), "delete_horizon", horizon,
			"position", position, "timestamp_type", clock, "timestamp", b.MaxTimestamp(), "size", len(b), "codec", b.Codec().String(), "crc", crc, "valid", sound)
		return
	}
	d.printf("baseOffset: %d lastOffset: %d count: %d baseSequence: %d lastSequence: %d producerId: %d producerEpoch: %d "+
		"partitionLeaderEpoch: %d isTransactional: %t isControl: %t deleteHorizonMs: %s position: %d %s: %d size: %d magic: 2 "+
		"compresscodec: %s crc: %d isvalid: %t\n",
		b.BaseOffset(), b.LastOffset(), b.Count(), b.BaseSequence(), b.LastSequence(), b.ProducerID(), b.ProducerEpoch(),
		b.LeaderEpoch(), b.Transactional(), b.Control(), horizonText, position, clock, b.MaxTimestamp(), len(b), b.Codec().String(), crc, sound)
}

// records prints a batch's records, and returns the last one's offset.
func (d *dumper) records(b batch.View, position, previous int64) int64 {
	for r, err := range b.Records() {
		if err != nil {
			d.problem("", "The rest of the batch at position %d of %s can't be read: %v.", position, d.path, err)
			break
		}
		if previous >= 0 && r.Offset != previous+1 { // Compaction leaves such gaps.
			d.note("Non-consecutive offsets in ", "  %d is followed by %d", previous, r.Offset)
		}
		previous = r.Offset
		if d.json {
			err = d.recordAsJSON(b, r)
		} else {
			err = d.record(b, r)
		}
		if err != nil {
			d.problem("", "The record at offset %d of %s can't be decoded: %v.", r.Offset, d.path, err)
		}
	}
	return previous
}

func sequence(b batch.View, r batch.Record) int64 {
	if b.BaseSequence() == -1 {
		return -1
	}
	return (int64(b.BaseSequence()) + r.Offset - b.BaseOffset()) & math.MaxInt32
}

func size(data []byte) int64 {
	if data == nil {
		return -1
	}
	return int64(len(data))
}

// controlType returns the type in a control record's key, and if that ends a transaction, its name and coordinator epoch.
func controlType(r batch.Record) (id int16, marker string, epoch int32) {
	if len(r.Key) < 4 {
		return -1, "", 0
	}
	id = int16(binary.BigEndian.Uint16(r.Key[2:]))
	if len(r.Value) < 6 || id != 0 && id != 1 {
		return id, "", 0
	}
	return id, []string{"ABORT", "COMMIT"}[id], int32(binary.BigEndian.Uint32(r.Value[2:]))
}

func (d *dumper) record(b batch.View, r batch.Record) (err error) {
	line, lead := d.out.AvailableBuffer(), "| "
	if !d.bare {
		line, lead = appendMetadata(line, b, r), " "
	}
	switch {
	case !d.contents || b.Control():
	case d.state != nil:
		line, err = d.appendState(append(line, lead...), r)
	default:
		if r.Key != nil {
			line, err = d.keys(append(append(line, lead...), "key: "...), r.Key)
			lead = " "
		}
		if r.Value != nil && err == nil {
			line, err = d.values(append(append(line, lead...), "payload: "...), r.Value)
		}
	}
	d.write(append(line, '\n'))
	return err
}

func appendMetadata(line []byte, b batch.View, r batch.Record) []byte {
	number := func(label string, n int64) { line = strconv.AppendInt(append(line, label...), n, 10) }
	number("| offset: ", r.Offset)
	line = append(append(line, ' '), render.TimestampType(b.LogAppendTime())...)
	number(": ", r.Timestamp)
	number(" keySize: ", size(r.Key))
	number(" valueSize: ", size(r.Value))
	number(" sequence: ", sequence(b, r))
	line = append(line, " headerKeys: ["...)
	separator := ""
	for key := range r.Headers.All() {
		line, separator = render.Text(append(line, separator...), key), ","
	}
	if line = append(line, ']'); !b.Control() {
		return line
	}
	id, marker, epoch := controlType(r)
	if marker == "" {
		return fmt.Appendf(line, " controlType: UNKNOWN(%d)", id)
	}
	return fmt.Appendf(line, " endTxnMarker: %s coordinatorEpoch: %d", marker, epoch)
}

// appendState differs from the console's formatters, as in Kafka: the type and the version are strings.
func (d *dumper) appendState(line []byte, r batch.Record) ([]byte, error) {
	e, err := d.state(r.Key, r.Value)
	switch {
	case err != nil:
		return fmt.Appendf(line, "key: Error at offset %d, skipping. %v", r.Offset, err), err
	case e.Key == nil:
		return fmt.Appendf(line, "key: Unknown record type %d at offset %d, skipping.", e.Type, r.Offset), nil
	}
	line = render.JSON(append(line, "key: "...), render.Object{"type", strconv.Itoa(int(e.Type)), "data", e.Key})
	if e.Value == nil {
		return append(line, " payload: <DELETE>"...), nil
	}
	return render.JSON(append(line, " payload: "...), render.Object{"version", strconv.Itoa(int(e.Version)), "data", e.Value}), nil
}

func (d *dumper) recordAsJSON(b batch.View, r batch.Record) (err error) {
	var fields render.Object
	if !d.bare {
		fields = render.Object{"offset", r.Offset, "timestamp", r.Timestamp, "key_size", size(r.Key), "value_size", size(r.Value), "sequence", sequence(b, r)}
	}
	if _, marker, epoch := controlType(r); b.Control() && marker != "" {
		fields = append(fields, "marker", marker, "coordinator_epoch", epoch)
	} else if d.contents {
		headers := []any{}
		for key, value := range r.Headers.All() {
			headers = append(headers, render.Object{"key", string(key), "value", render.Data(value)})
		}
		var key, value any
		key, value, err = d.decode(r)
		fields = append(fields, "headers", headers, "key", key, "value", value)
	}
	d.emit("record", fields...)
	return err
}

// decode returns a record's key and value for JSON. What it can't decode stays as it is.
func (d *dumper) decode(r batch.Record) (key, value any, err error) {
	if d.state != nil {
		e, err := d.state(r.Key, r.Value)
		if e.Key == nil {
			return render.Data(r.Key), render.Data(r.Value), err
		}
		key, value = e.Labelled()
		return key, value, nil
	}
	through := func(class string, decoder render.Decoder, data []byte) render.Data {
		if class == "" || data == nil {
			return data
		}
		text, failure := decoder([]byte{}, data)
		if failure != nil {
			err = failure
			return data
		}
		return text
	}
	key, value = through(d.keyClass, d.keys, r.Key), through(d.valueClass, d.values, r.Value)
	return key, value, err
}
