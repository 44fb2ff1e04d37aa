package consumer

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/plugins/tools/internal/console"
	"github.com/klamm/klamm/plugins/tools/internal/render"
	"github.com/klamm/klamm/plugins/tools/internal/staterecord"
)

// A format appends what is printed of a record, or of one of its columns.
type format func(dst []byte, r *kgo.Record) ([]byte, error)

func formatters() []string {
	return []string{"DefaultMessageFormatter", "OffsetsMessageFormatter", "GroupMetadataMessageFormatter", "TransactionLogMessageFormatter", "NoOpMessageFormatter"}
}

// formatterName returns a class's simple name, and whether it is one of the nested classes that Kafka 4 dropped.
func formatterName(class string) (name string, old bool) {
	for _, prefix := range []string{"org.apache.kafka.tools.consumer.", "kafka.tools.", "kafka.coordinator.group.", "kafka.coordinator.transaction.", "kafka.coordinator.", "kafka.server."} {
		class = strings.TrimPrefix(class, prefix)
	}
	outer, inner, nested := strings.Cut(class, "$")
	// In double quotes the shell takes the inner name for a variable, and leaves nothing of it.
	usual := map[string]string{
		"GroupMetadataManager": "OffsetsMessageFormatter", "OffsetManager": "OffsetsMessageFormatter", "TransactionLog": "TransactionLogMessageFormatter",
	}[strings.TrimSuffix(outer, `\`)]
	switch {
	case usual == "":
		return class, false
	case nested:
		return inner, true
	}
	return usual, true
}

func (o *options) readFormat(p *console.Properties) format {
	for name, class := range map[string]string{"key.deserializer": o.keyClass, "value.deserializer": o.valueClass} {
		if class != "" && !p.Has(name) {
			p.Set(name, class)
		}
	}
	switch name, old := formatterName(o.formatter); name {
	case "", "DefaultMessageFormatter", "LoggingMessageFormatter":
		keys, values, headers := readDecoder(p, "key"), readDecoder(p, "value"), readDecoder(p, "headers")
		if o.json {
			return asJSON(keys, values, headers)
		}
		return asColumns(p, keys, values, headers)
	case "NoOpMessageFormatter":
		return func(dst []byte, _ *kgo.Record) ([]byte, error) { return dst, nil }
	case "OffsetsMessageFormatter":
		return o.asState(staterecord.Commits, old, staterecord.OldCommits)
	case "GroupMetadataMessageFormatter":
		return o.asState(staterecord.Groups, old, staterecord.OldGroups)
	case "TransactionLogMessageFormatter":
		return o.asState(staterecord.Transactions, old, staterecord.OldTransactions)
	}
	p.Fail(fmt.Errorf("--formatter %q is none of %s, and Klamm runs no Java; --json prints any record for another program to format",
		o.formatter, strings.Join(formatters(), ", ")))
	return nil
}

// readDecoder returns nil if the bytes are to stay as they are.
func readDecoder(p *console.Properties, part string) render.Decoder {
	class := p.Text(part+".deserializer", "")
	if class == "" {
		return nil
	}
	p.Accept(part+".deserializer.encoding", "UTF-8", "UTF8", "utf-8", "utf8")
	decoder, err := render.DecoderOf(class)
	if err != nil {
		p.Fail(fmt.Errorf("%s.deserializer: %w", part, err))
	}
	return decoder
}

func timestampType(r *kgo.Record) string { return render.TimestampType(r.Attrs.TimestampType() == 1) }

func asColumns(p *console.Properties, keys, values, headers render.Decoder) format {
	null, betweenHeaders := p.Raw("null.literal", "null"), p.Raw("headers.separator", ",")
	data := func(dst, data []byte, decoder render.Decoder) ([]byte, error) {
		switch {
		case data == nil:
			return append(dst, null...), nil
		case decoder == nil:
			return append(dst, data...), nil
		}
		return decoder(dst, data)
	}
	number := func(dst []byte, label string, n int64) ([]byte, error) {
		if dst = append(append(dst, label...), ':'); n < 0 {
			return append(dst, "NOT_PRESENT"...), nil
		}
		return strconv.AppendInt(dst, n, 10), nil
	}
	var columns []format
	column := func(name string, f format) {
		if p.Bool("print."+name, name == "value") {
			columns = append(columns, f)
		}
	}
	column("timestamp", func(dst []byte, r *kgo.Record) ([]byte, error) {
		if r.Attrs.TimestampType() < 0 {
			return append(dst, "NO_TIMESTAMP"...), nil
		}
		return strconv.AppendInt(append(append(dst, timestampType(r)...), ':'), r.Timestamp.UnixMilli(), 10), nil
	})
	column("partition", func(dst []byte, r *kgo.Record) ([]byte, error) { return number(dst, "Partition", int64(r.Partition)) })
	column("offset", func(dst []byte, r *kgo.Record) ([]byte, error) { return number(dst, "Offset", r.Offset) })
	column("delivery", func(dst []byte, _ *kgo.Record) ([]byte, error) { return number(dst, "Delivery", -1) }) // Only share groups count them.
	column("epoch", func(dst []byte, r *kgo.Record) ([]byte, error) { return number(dst, "Epoch", int64(r.LeaderEpoch)) })
	column("headers", func(dst []byte, r *kgo.Record) (_ []byte, err error) {
		if len(r.Headers) == 0 {
			return append(dst, "NO_HEADERS"...), nil
		}
		for i := 0; i < len(r.Headers) && err == nil; i++ {
			if i > 0 {
				dst = append(dst, betweenHeaders...)
			}
			dst, err = data(append(render.Text(dst, []byte(r.Headers[i].Key)), ':'), r.Headers[i].Value, headers)
		}
		return dst, err
	})
	column("key", func(dst []byte, r *kgo.Record) ([]byte, error) { return data(dst, r.Key, keys) })
	column("value", func(dst []byte, r *kgo.Record) ([]byte, error) { return data(dst, r.Value, values) })

	between, after := p.Raw("key.separator", "\t"), p.Raw("line.separator", "\n")
	return func(dst []byte, r *kgo.Record) (_ []byte, err error) {
		for i := 0; i < len(columns) && err == nil; i++ {
			if dst, err = columns[i](dst, r); i < len(columns)-1 {
				dst = append(dst, between...)
			} else {
				dst = append(dst, after...)
			}
		}
		return dst, err
	}
}

func jsonLine(dst []byte, r *kgo.Record, headers []any, key, value any) []byte {
	return render.Line(dst, render.Object{
		"topic", r.Topic, "partition", r.Partition, "offset", r.Offset, "timestamp", r.Timestamp.UnixMilli(), "timestamp_type", timestampType(r),
		"headers", headers, "key", key, "value", value,
	})
}

func asJSON(keys, values, headers render.Decoder) format {
	return func(dst []byte, r *kgo.Record) (_ []byte, err error) {
		decode := func(data []byte, decoder render.Decoder) render.Data {
			if data != nil && decoder != nil && err == nil {
				data, err = decoder([]byte{}, data)
			}
			return data
		}
		list := render.List(r.Headers, func(h kgo.RecordHeader) any { return render.Object{"key", h.Key, "value", decode(h.Value, headers)} })
		dst = jsonLine(dst, r, list, decode(r.Key, keys), decode(r.Value, values))
		return dst, err
	}
}

func (o *options) asState(decode staterecord.Decoder, old bool, oldFormat staterecord.OldFormat) format {
	return func(dst []byte, r *kgo.Record) ([]byte, error) {
		if r.Key == nil {
			return dst, nil
		}
		if old && !o.json {
			return oldFormat(dst, r.Key, r.Value)
		}
		e, err := decode(r.Key, r.Value)
		if e.Key == nil {
			return dst, err
		}
		key, value := e.Labelled()
		if o.json {
			return jsonLine(dst, r, nil, key, value), nil
		}
		return render.JSON(dst, render.Object{"key", key, "value", value}), nil // Kafka's have no line break either.
	}
}
