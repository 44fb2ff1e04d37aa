// Package configwire is what Klamm adds to Kafka's config requests: the history, rollback, the
// origin of each value, and warnings.
//
// It travels as JSON in one tagged field of DescribeConfigs v4 and IncrementalAlterConfigs v1 and, for
// warnings, of CreateTopics, CreatePartitions and DeleteTopics.
// Kafka skips a tagged field that it does not know, and Klamm sends this one only to a client that
// sent it, so neither Kafka nor a standard client ever notices.
package configwire

import (
	"encoding/json"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/sdk"
)

// Tag is "KL". Kafka numbers its own fields from 0.
const Tag = 0x4b4c

// A Request is the field of a request. Even an empty one asks for origins and warnings.
type Request struct {
	// History, on DescribeConfigs, asks for the changes that the caller may see.
	History bool `json:"history,omitempty"`
	// Restore, on IncrementalAlterConfigs, asks for an earlier config.
	Restore *Restore `json:"restore,omitempty"`
}

// A Restore asks for an entity's config as a change left it or, with Undo, as that change found it.
type Restore struct {
	Number int64 `json:"number"`
	Undo   bool  `json:"undo,omitempty"`
	// Set comes on top of the restored config.
	Set map[string]string `json:"set,omitempty"`
}

// A Response is the field of a response.
type Response struct {
	// ErrorCode and ErrorMessage are the outcome of a History or Restore.
	ErrorCode    int16      `json:"error_code,omitempty"`
	ErrorMessage string     `json:"error_message,omitempty"`
	History      []Revision `json:"history,omitempty"`
	Warnings     []string   `json:"warnings,omitempty"`
	// Restored is the entity of a Restore, if the caller may alter it.
	Restored sdk.Entity `json:"restored,omitzero"`
}

// A Revision is one change to one entity.
type Revision struct {
	Number    int64       `json:"number"`
	Time      time.Time   `json:"time"`
	Principal string      `json:"principal"`
	Note      string      `json:"note,omitempty"`
	Entity    sdk.Entity  `json:"entity"`
	Keys      []KeyChange `json:"keys"`
}

// A KeyChange has no Old or New where the key was not set.
type KeyChange struct {
	Name string  `json:"name"`
	Old  *string `json:"old,omitempty"`
	New  *string `json:"new,omitempty"`
}

// An Origin is the field of a synonym in a DescribeConfigs response: where that value was written.
type Origin string

// A Field is any content of the tagged field.
type Field interface{ Request | Response | Origin }

// Put sets the tagged field.
func Put[F Field](tags *kmsg.Tags, field F) {
	data, err := json.Marshal(field)
	if err != nil {
		panic(err) // Plain data always encodes.
	}
	tags.Set(Tag, data)
}

// Get returns the tagged field. One that is not ours counts as absent, since a tag has no owner.
func Get[F Field](tags *kmsg.Tags) (field F, ok bool) {
	tags.Each(func(tag uint32, data []byte) {
		var decoded F
		if tag == Tag && json.Unmarshal(data, &decoded) == nil {
			field, ok = decoded, true
		}
	})
	return field, ok
}
