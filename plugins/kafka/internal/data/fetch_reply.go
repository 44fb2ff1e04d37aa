package data

import (
	"fmt"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
	"github.com/klamm/klamm/storage"
)

// The tagged fields of a Fetch response.
const (
	tagDivergingEpoch = 0 // of a partition
	tagCurrentLeader  = 1 // of a partition
	tagNodeEndpoints  = 0 // of the whole
)

// A fetchReply encodes itself, because kmsg would copy the records. Its bytes are those that kmsg would write.
type fetchReply struct {
	// FetchResponse holds the version and the fields ahead of the topics.
	kmsg.FetchResponse
	rows      []fetchRow
	bytes     int  // of records
	committed bool // the reader wants to know of aborted transactions
	byBroker  bool
}

type fetchRow struct {
	partition.Fetched
	key      fetchKey
	order    int
	code     int16
	redirect *redirect
}

func (r *fetchReply) Settled() bool { return false }

func (r *fetchReply) Usage() (api.Usage, bool) { return api.Usage{FetchedBytes: r.bytes}, !r.byBroker }

func (r *fetchReply) Release() {
	for i := range r.rows {
		r.rows[i].Records.Release()
	}
}

func (r *fetchReply) Encode(out *wire.Output, correlationID int32) error {
	e := wire.Encoding{Flexible: r.IsFlexible()}
	f := out.Begin(correlationID, e.Flexible)
	f.B = kbin.AppendInt32(f.B, r.ThrottleMillis)
	if r.Version >= 7 {
		f.B = kbin.AppendInt32(kbin.AppendInt16(f.B, r.ErrorCode), r.SessionID)
	}
	topics := 0
	for rest := r.rows; len(rest) > 0; rest = rest[rowsOfTopic(rest):] {
		topics++
	}
	f.B = e.AppendLen(f.B, topics)
	for rest := r.rows; len(rest) > 0; rest = rest[rowsOfTopic(rest):] {
		if err := r.encodeTopic(&f, e, rest[:rowsOfTopic(rest)]); err != nil {
			return err
		}
	}
	if e.Flexible {
		f.B = r.appendEndpoints(f.B, e)
	}
	f.End()
	return nil
}

// rowsOfTopic counts the rows at the start that belong to one topic.
func rowsOfTopic(rows []fetchRow) int {
	n := 1
	for n < len(rows) && rows[n].key.name == rows[0].key.name && rows[n].key.id == rows[0].key.id {
		n++
	}
	return n
}

func (r *fetchReply) encodeTopic(f *wire.Frame, e wire.Encoding, rows []fetchRow) error {
	if r.Version >= 13 {
		f.B = kbin.AppendUuid(f.B, rows[0].key.id)
	} else {
		f.B = e.AppendString(f.B, rows[0].key.name)
	}
	f.B = e.AppendLen(f.B, len(rows))
	for i := range rows {
		row := &rows[i]
		f.B = r.appendRowHead(f.B, e, row)
		records := row.Records
		row.Records = storage.Region{} // The frame releases them now.
		if err := f.AppendRegion(records); err != nil {
			return fmt.Errorf("read %s: %w", row.ID, err)
		}
		if e.Flexible {
			f.B = appendRowTags(f.B, row)
		}
	}
	f.B = e.AppendNoTags(f.B)
	return nil
}

func (r *fetchReply) appendRowHead(b []byte, e wire.Encoding, row *fetchRow) []byte {
	b = kbin.AppendInt32(b, row.key.partition)
	b = kbin.AppendInt16(b, row.code)
	b = kbin.AppendInt64(b, int64(row.HighWatermark))
	b = kbin.AppendInt64(b, int64(row.LastStable))
	if r.Version >= 5 {
		b = kbin.AppendInt64(b, int64(row.LogStart))
	}
	if r.committed {
		b = e.AppendLen(b, len(row.Aborted))
		for _, txn := range row.Aborted {
			b = e.AppendNoTags(kbin.AppendInt64(kbin.AppendInt64(b, txn.ProducerID), int64(txn.FirstOffset)))
		}
	} else {
		b = e.AppendLen(b, -1)
	}
	if r.Version >= 11 {
		b = kbin.AppendInt32(b, -1) // No other replica is preferred.
	}
	return e.AppendLen(b, row.Records.Len()) // Never null, which some clients can't parse.
}

func appendRowTags(b []byte, row *fetchRow) []byte {
	count := len(b)
	b = append(b, 0)
	if d := row.Diverging; d != nil {
		b[count]++
		b = append(b, tagDivergingEpoch, 4+8+1)
		b = append(kbin.AppendInt64(kbin.AppendInt32(b, int32(d.Epoch)), int64(d.End)), 0)
	}
	if to := row.redirect; to != nil {
		b[count]++
		b = append(b, tagCurrentLeader, 4+4+1)
		b = append(kbin.AppendInt32(kbin.AppendInt32(b, int32(to.leader.ID)), int32(to.epoch)), 0)
	}
	return b
}

// appendEndpoints appends the tags of the whole response: where to find the leaders that its rows name.
func (r *fetchReply) appendEndpoints(b []byte, e wire.Encoding) []byte {
	var leaders []*redirect
	for i := range r.rows {
		to := r.rows[i].redirect
		if to != nil && !slices.ContainsFunc(leaders, func(l *redirect) bool { return l.leader.ID == to.leader.ID }) {
			leaders = append(leaders, to)
		}
	}
	if len(leaders) == 0 {
		return e.AppendNoTags(b)
	}
	field := e.AppendLen(nil, len(leaders))
	for _, to := range leaders {
		field = kbin.AppendInt32(field, int32(to.leader.ID))
		field = kbin.AppendInt32(e.AppendString(field, to.endpoint.Host), to.endpoint.Port)
		field = e.AppendNoTags(kbin.AppendCompactNullableString(field, to.rack()))
	}
	return append(kbin.AppendUvarint(append(b, 1, tagNodeEndpoints), uint32(len(field))), field...)
}
