package browse

import (
	"bytes"
	"encoding/json"
	"time"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/storage/batch"
)

type (
	offsetsKey struct {
		Group     string `json:"group"`
		Topic     string `json:"topic,omitempty"`
		Partition *int32 `json:"partition,omitempty"`
	}
	commitValue struct {
		Offset      int64     `json:"offset"`
		LeaderEpoch int32     `json:"leader_epoch"`
		Metadata    string    `json:"metadata"`
		Committed   time.Time `json:"committed"`
	}
	groupValue struct {
		Generation   int32           `json:"generation"`
		ProtocolType string          `json:"protocol_type"`
		Protocol     string          `json:"protocol"`
		Leader       string          `json:"leader"`
		Members      []client.Member `json:"members"`
	}
)

// candidateOf decodes the records of __consumer_offsets. One that it can't decode stays as it is.
func candidateOf(topic string, r batch.Record) candidate {
	if topic != record.Topic {
		return candidate{Record: r}
	}
	decoded, err := record.Decode(r.Key, r.Value)
	if err != nil || decoded.Kind == record.Foreign {
		return candidate{Record: r}
	}
	key := offsetsKey{Group: decoded.Group}
	if decoded.Kind == record.SetOffset || decoded.Kind == record.DeleteOffset {
		key.Topic, key.Partition = decoded.Partition.Topic, &decoded.Partition.Partition
	}
	r.Key = toJSON(key)
	switch decoded.Kind {
	case record.SetOffset:
		c := decoded.Commit
		r.Value = toJSON(commitValue{int64(c.Offset), int32(c.LeaderEpoch), c.Metadata, time.UnixMilli(c.CommitMillis).UTC()})
	case record.SetGroup:
		g := decoded.Membership
		value := groupValue{g.Generation, g.ProtocolType, g.Protocol, g.Leader, []client.Member{}}
		for _, m := range g.Members {
			value.Members = append(value.Members, client.Member{
				ID: m.ID, InstanceID: m.InstanceID, ClientID: m.ClientID, Host: m.ClientHost,
				Assignment: client.AssignmentOf(g.ProtocolType, m.Assignment),
			})
		}
		r.Value = toJSON(value)
	}
	return candidate{Record: r, group: &decoded.Group}
}

// toJSON leaves <, > and & as they are, so that a search finds them.
func toJSON(v any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(v); err != nil {
		return []byte(err.Error()) // A time beyond the year 9999.
	}
	return bytes.TrimSpace(out.Bytes())
}
