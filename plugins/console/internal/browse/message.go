package browse

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/klamm/klamm/storage/batch"
)

// What a page shows of one record.
const (
	maxPayloadBytes = 16 << 10
	maxHeaderBytes  = 512
	maxHeaders      = 32
)

// A Message is a record as a page shows it. Key and Value are nil for Kafka's null.
type Message struct {
	Partition int32    `json:"partition"`
	Offset    int64    `json:"offset"`
	Timestamp int64    `json:"timestamp"`
	Key       *Payload `json:"key"`
	Value     *Payload `json:"value"`
	Headers   []Header `json:"headers"`
	// MoreHeaders counts those that were left out.
	MoreHeaders int `json:"more_headers,omitempty"`
	// Decoded says that Key and Value are JSON renderings of a record of __consumer_offsets.
	Decoded bool `json:"decoded,omitempty"`
}

// A Header is one of a record's.
type Header struct {
	Key   *Payload `json:"key"`
	Value *Payload `json:"value"`
}

// A Format says how a payload's bytes are best shown.
type Format string

// The formats. Text is UTF-8 with no control character but tab and line ends.
const (
	Text   Format = "text"
	JSON   Format = "json"
	Binary Format = "base64"
)

// A Payload is a key, a value or half a header.
type Payload struct {
	Format Format `json:"format"`
	Data   string `json:"data"`
	// Bytes is the whole length. With Clipped, Data holds only the start.
	Bytes   int  `json:"bytes"`
	Clipped bool `json:"clipped,omitempty"`
}

// Raw returns the bytes that Data stands for.
func (p *Payload) Raw() []byte {
	if p.Format != Binary {
		return []byte(p.Data)
	}
	raw, _ := base64.StdEncoding.DecodeString(p.Data) // newPayload encoded it.
	return raw
}

// newPayload keeps no reference to b.
func newPayload(b []byte, limit int) *Payload {
	if b == nil {
		return nil
	}
	p := &Payload{Format: Text, Bytes: len(b), Clipped: len(b) > limit}
	shown := b[:min(len(b), limit)]
	for cut := 1; p.Clipped && cut < utf8.UTFMax && !utf8.RuneStart(b[len(shown)]); cut++ {
		shown = shown[:len(shown)-1]
	}
	if !utf8.Valid(shown) || bytes.ContainsFunc(shown, isUnprintable) {
		p.Format, p.Data = Binary, base64.StdEncoding.EncodeToString(shown)
		return p
	}
	p.Data = string(shown)
	if start := strings.TrimSpace(p.Data); (strings.HasPrefix(start, "{") || strings.HasPrefix(start, "[")) && json.Valid(b) {
		p.Format = JSON
	}
	return p
}

func isUnprintable(r rune) bool { return unicode.IsControl(r) && r != '\t' && r != '\n' && r != '\r' }

// A candidate is a record as a query sees it. Its bytes are valid until the next record is read.
type candidate struct {
	batch.Record
	// group is set where Key and Value were decoded.
	group *string
}

func (q Query) matches(c candidate) bool {
	if q.Key != "" && q.Key != string(c.Key) && (c.group == nil || q.Key != *c.group) {
		return false
	}
	needle := []byte(q.Contains)
	if bytes.Contains(c.Key, needle) || bytes.Contains(c.Value, needle) {
		return true
	}
	for key, value := range c.Headers.All() {
		if bytes.Contains(key, needle) || bytes.Contains(value, needle) {
			return true
		}
	}
	return false
}

func newMessage(partition int32, c candidate) Message {
	m := Message{
		Partition: partition, Offset: c.Offset, Timestamp: c.Timestamp, Decoded: c.group != nil,
		Key: newPayload(c.Key, maxPayloadBytes), Value: newPayload(c.Value, maxPayloadBytes), Headers: []Header{},
	}
	for key, value := range c.Headers.All() {
		if len(m.Headers) == maxHeaders {
			m.MoreHeaders++
			continue
		}
		m.Headers = append(m.Headers, Header{newPayload(key, maxHeaderBytes), newPayload(value, maxHeaderBytes)})
	}
	return m
}

// footprint estimates a message's memory.
func (m Message) footprint() int {
	size := func(p *Payload) int {
		if p == nil {
			return 0
		}
		return 64 + len(p.Data)
	}
	total := 96 + size(m.Key) + size(m.Value)
	for _, h := range m.Headers {
		total += size(h.Key) + size(h.Value)
	}
	return total
}
