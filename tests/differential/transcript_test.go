//go:build interop

package differential

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// A transcript holds every field of every answer, by a path such as "bad CRC: Topics[$t].Partitions[0].ErrorCode".
type transcript map[string]string

// A word stands for an answer that is no response.
type word string

const (
	brokenOffField = "the story broke off"
	present        = "present"
	absent         = "absent"
)

func (t transcript) String() string {
	var text strings.Builder
	for _, path := range slices.Sorted(maps.Keys(t)) {
		fmt.Fprintf(&text, "%s = %s\n", path, t[path])
	}
	return text.String()
}

type difference struct{ field, kafka, klamm string }

func (d difference) String() string {
	return fmt.Sprintf("%s: Kafka %.200s, Klamm %.200s", d.field, d.kafka, d.klamm)
}

// compare lists the fields that differ. Of a part that one side lacks it lists only the part, not its fields. A
// message may add to Kafka's words.
func compare(kafka, klamm transcript) (differences []difference) {
	if kafka[brokenOffField] != "" || klamm[brokenOffField] != "" {
		differences = append(differences, difference{brokenOffField, kafka[brokenOffField], klamm[brokenOffField]})
	}
	all := maps.Clone(kafka)
	maps.Copy(all, klamm)
	delete(all, brokenOffField)
	var lacking []string
	for _, path := range slices.Sorted(maps.Keys(all)) {
		d := difference{path, cmp.Or(kafka[path], absent), cmp.Or(klamm[path], absent)}
		saysMore := strings.HasSuffix(path, "ErrorMessage") && strings.Contains(d.klamm, strings.Trim(d.kafka, `"`))
		if d.kafka == d.klamm || saysMore || slices.ContainsFunc(lacking, func(part string) bool { return strings.HasPrefix(path, part) }) {
			continue
		}
		if d.kafka == present || d.klamm == present {
			lacking = append(lacking, path)
		}
		differences = append(differences, d)
	}
	return differences
}

// A scribe writes a transcript. It replaces what two correct brokers choose freely: ids, ports, folders and the time.
type scribe struct {
	*session
	out     transcript
	aliases map[any]string
}

func (s *session) transcript() transcript {
	w := scribe{s, transcript{}, map[any]string{}}
	for topic, id := range s.topicIDs {
		w.aliases[id] = "id of " + w.text(topic)
	}
	for _, a := range s.answers {
		path := a.label + ":"
		if _, taken := w.out[path]; taken {
			w.out[brokenOffField] = "two answers are labelled " + a.label
		}
		w.write(path, "", reflect.ValueOf(a.value))
	}
	return w.out
}

func (w scribe) write(path, field string, v reflect.Value) {
	v = reflect.Indirect(v)
	switch {
	case v.Kind() == reflect.Struct:
		w.out[path] = present
		separator := "."
		if strings.HasSuffix(path, ":") {
			separator = " "
		}
		for f, value := range v.Fields() {
			if tags, ok := reflect.TypeAssert[kmsg.Tags](value); ok {
				w.out[path+separator+f.Name] = strconv.Itoa(tags.Len())
			} else {
				w.write(path+separator+f.Name, f.Name, value)
			}
		}
	case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
		for i := range v.Len() {
			element := path + "[" + w.key(field, v.Index(i), i) + "]"
			for w.out[element] != "" {
				element += "'"
			}
			w.write(element, field, v.Index(i))
		}
	case field == "RecordBatches" && v.Len() > 0:
		w.out[path] = "some"
		w.write(strings.TrimSuffix(path, field)+"Batches", "", reflect.ValueOf(decodeBatches(v.Bytes())))
	default:
		w.out[path] = w.leaf(field, v)
	}
}

// key names a list's element by what it is about, since most lists have no order.
func (w scribe) key(list string, element reflect.Value, index int) string {
	if list == "ConfigSynonyms" {
		return strconv.Itoa(index)
	}
	if entity := element.FieldByName("Entity"); entity.IsValid() {
		var parts []string
		for i := range entity.Len() {
			parts = append(parts, w.leaf("", entity.Index(i).FieldByName("Type"))+"="+w.leaf("", entity.Index(i).FieldByName("Name")))
		}
		slices.Sort(parts)
		return strings.ReplaceAll(strings.Join(parts, ","), `"`, "")
	}
	for _, name := range []string{"Topic", "TopicID", "Partition", "Group", "TransactionalID", "MemberID", "InstanceID", "ResourceName", "Name", "Key", "Type", "ApiKey"} {
		if f := reflect.Indirect(element.FieldByName(name)); f.IsValid() && (!f.IsZero() || name == "Partition" || name == "ApiKey") {
			return fmt.Sprintf("%.60s", strings.TrimPrefix(strings.Trim(w.leaf(name, f), `"`), "id of "))
		}
	}
	if element.FieldByName("Topic").IsValid() || element.FieldByName("Group").IsValid() {
		return "unnamed"
	}
	return strconv.Itoa(index)
}

func (w scribe) leaf(field string, v reflect.Value) string {
	if v = reflect.Indirect(v); !v.IsValid() || v.Kind() == reflect.Slice && v.IsNil() {
		return "null"
	}
	switch value := v.Interface().(type) {
	case word:
		return string(value)
	case []byte:
		return strconv.Quote(string(value))
	case [16]byte:
		if !v.IsZero() {
			return w.alias("topic id", value)
		}
		return "no id"
	case string:
		switch {
		case value != "" && (field == "MemberID" || field == "LeaderID"):
			return w.alias("member", value)
		case field == "ErrorMessage" && (value == "" || value == "NONE"):
			return "null" // Kafka has three ways to say nothing.
		case value != "" && field == "ClusterID":
			return "the cluster's id"
		}
		return strconv.Quote(w.text(value))
	case int16:
		if field == "ErrorCode" && value != 0 {
			return fmt.Sprint(value, " ", kerr.TypedErrorForCode(value).Message)
		}
	case int32:
		if field == "Port" && strings.HasSuffix(w.broker.Addr, fmt.Sprint(":", value)) {
			return "the broker's port"
		}
	case int64:
		switch {
		case value >= w.began.UnixMilli() && value <= time.Now().UnixMilli():
			return "now"
		case value >= 0 && field == "ProducerID":
			return w.alias("producer", value)
		case value > 0 && (field == "TotalBytes" || field == "UsableBytes"):
			return "some"
		}
	}
	return fmt.Sprint(v.Interface())
}

func (w scribe) alias(kind string, id any) string {
	if _, known := w.aliases[id]; !known {
		number := 1
		for slices.Contains(slices.Collect(maps.Values(w.aliases)), fmt.Sprint(kind, " ", number)) {
			number++
		}
		w.aliases[id] = fmt.Sprint(kind, " ", number)
	}
	return w.aliases[id]
}

func (w scribe) text(s string) string {
	return strings.NewReplacer(w.prefix, "$", w.broker.DataDir, "$data", w.broker.Addr, "$addr").Replace(s)
}

// A storedBatch is a batch without what depends on the compressor.
type storedBatch struct {
	FirstOffset, FirstTimestamp, MaxTimestamp, ProducerID   int64
	LeaderEpoch, LastOffsetDelta, FirstSequence, NumRecords int32
	Attributes, ProducerEpoch                               int16
	CRCIsRight                                              bool
	Records                                                 string
}

// decodeBatches leaves out a last batch that a size limit has cut, as every client does.
func decodeBatches(data []byte) (batches []storedBatch) {
	for {
		var b kmsg.RecordBatch
		if len(data) < fixture.BatchHeaderBytes || 12+int(binary.BigEndian.Uint32(data[8:])) > len(data) || b.ReadFrom(data) != nil {
			return batches
		}
		records, err := kgo.DefaultDecompressor().Decompress(b.Records, kgo.CompressionCodecType(b.Attributes&7))
		summary := fmt.Sprintf("%d bytes, checksum %x", len(records), crc32.ChecksumIEEE(records))
		if err != nil {
			summary = err.Error()
		}
		batches = append(batches, storedBatch{
			b.FirstOffset, b.FirstTimestamp, b.MaxTimestamp, b.ProducerID, b.PartitionLeaderEpoch, b.LastOffsetDelta,
			b.FirstSequence, b.NumRecords, b.Attributes, b.ProducerEpoch, uint32(b.CRC) == fixture.BatchCRC(data[:12+b.Length]), summary,
		})
		data = data[12+b.Length:]
	}
}

// firstError returns the first error code anywhere in a response, or 0.
func firstError(response kmsg.Response) int16 {
	var search func(v reflect.Value) int16
	search = func(v reflect.Value) (code int16) {
		switch v = reflect.Indirect(v); {
		case v.Kind() == reflect.Slice && v.Type().Elem().Kind() == reflect.Struct:
			for i := range v.Len() {
				code = cmp.Or(code, search(v.Index(i)))
			}
		case v.Kind() == reflect.Struct:
			for f, value := range v.Fields() {
				if f.Name == "ErrorCode" {
					code = cmp.Or(code, int16(value.Int()))
				}
				code = cmp.Or(code, search(value))
			}
		}
		return code
	}
	return search(reflect.ValueOf(response))
}
