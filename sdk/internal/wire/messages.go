package wire

import (
	"encoding/binary"
	"fmt"
	"log/slog"
	"maps"

	"github.com/klamm/klamm/sdk"
)

// Version changes only if a message changes in a way that older readers can't skip.
const Version = 1

// A Method is what a request asks for.
type Method uint32

// The methods.
const (
	Describe Method = iota
	Retain
	Rank
	Decide
	Review
	Apply
	Check
)

// A Kind is the first byte of all that a plugin says.
type Kind uint8

// The kinds. None is 0, so that untouched memory is no answer.
const (
	Answer Kind = iota + 1
	Failure
	Log
)

// A Header starts each request.
type Header struct {
	Method Method
	// Level is the lowest that the broker logs.
	Level slog.Level
}

const headerSize = 8

// Header codes the start of a request.
func (c *Coder) Header(h *Header) {
	if c.reading {
		*h = HeaderOf(c.take(headerSize))
		return
	}
	Int32(c, &h.Method)
	Int32(c, &h.Level)
}

// HeaderOf returns the start of a request, or zero if it is too short to have one.
func HeaderOf(request []byte) Header {
	if len(request) < headerSize {
		return Header{}
	}
	return Header{Method(binary.LittleEndian.Uint32(request)), slog.Level(int32(binary.LittleEndian.Uint32(request[4:])))}
}

// Nothing codes a struct that has no fields yet.
func (c *Coder) Nothing() { c.frame(func() {}) }

// Failure codes the text of a plugin's error.
func (c *Coder) Failure(message *string) { c.frame(func() { String(c, message) }) }

// A Line is an entry of a plugin's log.
type Line struct {
	Level   slog.Level
	Message string
	Attrs   []Pair
}

// Line codes an entry of a plugin's log.
func (c *Coder) Line(l *Line) {
	c.frame(func() {
		Int32(c, &l.Level)
		String(c, &l.Message)
		list(c, &l.Attrs, (*Coder).pair)
	})
}

// A Manifest is an [sdk.Plugin] without its code.
type Manifest struct {
	ABI                 uint32
	Name, Version, Help string
	Settings            []sdk.Setting
	// Methods has the bit 1<<m for each method m that the plugin answers, Describe aside.
	Methods         uint32
	GroupsSetting   string
	CompactionNeeds sdk.Fields
	OverridesHolds  bool
	ProduceNeeds    sdk.Fields
}

// Has reports whether the plugin answers a method.
func (m *Manifest) Has(method Method) bool { return m.Methods&(1<<method) != 0 }

// Manifest codes the answer to Describe. Of another version's, only ABI is read.
func (c *Coder) Manifest(m *Manifest) {
	c.frame(func() {
		if Int32(c, &m.ABI); c.reading && m.ABI != Version {
			return
		}
		String(c, &m.Name)
		String(c, &m.Version)
		String(c, &m.Help)
		list(c, &m.Settings, (*Coder).setting)
		Int32(c, &m.Methods)
		String(c, &m.GroupsSetting)
		Int32(c, &m.CompactionNeeds)
		c.bool(&m.OverridesHolds)
		Int32(c, &m.ProduceNeeds)
	})
}

func (c *Coder) setting(s *sdk.Setting) {
	c.frame(func() {
		String(c, &s.Name)
		String(c, &s.Type)
		String(c, &s.Default)
		String(c, &s.Help)
		c.optional(&s.Min)
		c.optional(&s.Max)
		list(c, &s.Choices, String)
	})
}

// maxTopicBytes bounds the encoded topics that a reader remembers.
const maxTopicBytes = 256 << 10

// topic reads a topic that it has seen before without building its maps again.
func (c *Coder) topic(t *sdk.Topic) {
	fields := func() {
		String(c, &t.Name)
		c.values(&t.Settings)
		c.values(&t.Config)
	}
	if !c.reading {
		c.frame(fields)
		return
	}
	body := c.take(c.size(0))
	if known, ok := c.topics[string(body)]; ok {
		*t = known
		return
	}
	if c.within(body, fields); c.err != nil {
		return
	}
	if c.topicBytes += len(body); c.topics == nil || c.topicBytes > maxTopicBytes {
		c.topics, c.topicBytes = map[string]sdk.Topic{}, len(body)
	}
	c.topics[string(body)] = *t
}

// Disk codes the request of Retain. Each topic goes once, however many partitions it has.
func (c *Coder) Disk(d *sdk.Disk) {
	var topics []sdk.Topic
	var indexes []uint32
	if !c.reading {
		topics, indexes = distinctTopics(d.Partitions)
	}
	c.frame(func() {
		c.int64(&d.Now)
		c.int64(&d.TotalBytes)
		c.int64(&d.FreeBytes)
		c.int64(&d.LogBytes)
		list(c, &topics, (*Coder).topic)
		list(c, &d.Partitions, func(c *Coder, p *sdk.Partition) {
			var topic uint32
			if !c.reading {
				topic, indexes = indexes[0], indexes[1:]
			}
			if c.partition(&topic, p); uint64(topic) >= uint64(len(topics)) {
				c.fail(fmt.Errorf("a partition names topic %d of %d", topic, len(topics)))
			} else if c.reading {
				p.Topic = topics[topic]
			}
		})
	})
}

func distinctTopics(partitions []sdk.Partition) (topics []sdk.Topic, indexes []uint32) {
	byName := map[string]uint32{}
	for _, p := range partitions {
		i, ok := byName[p.Topic.Name]
		if !ok || !maps.Equal(topics[i].Settings, p.Topic.Settings) || !maps.Equal(topics[i].Config, p.Topic.Config) {
			i, topics = uint32(len(topics)), append(topics, p.Topic)
			byName[p.Topic.Name] = i
		}
		indexes = append(indexes, i)
	}
	return topics, indexes
}

func (c *Coder) partition(topic *uint32, p *sdk.Partition) {
	c.frame(func() {
		Int32(c, topic)
		Int32(c, &p.Index)
		c.int64(&p.Start)
		c.int64(&p.HighWatermark)
		c.int64(&p.End)
		list(c, &p.Segments, (*Coder).segment)
		list(c, &p.Commits, (*Coder).commit)
		c.bool(&p.Held)
		c.int64(&p.HeldFrom)
	})
}

func (c *Coder) segment(s *sdk.Segment) {
	c.frame(func() {
		c.int64(&s.Base)
		c.int64(&s.End)
		c.int64(&s.Bytes)
		c.int64(&s.MaxTimestamp)
	})
}

func (c *Coder) commit(commit *sdk.Commit) {
	c.frame(func() {
		String(c, &commit.Group)
		Int8(c, &commit.State)
		c.int64(&commit.Offset)
	})
}

// answers codes the count of a list that has an item for each of n things in the request.
func (c *Coder) answers(n int) bool {
	if got := c.size(n); got != uint64(n) {
		c.fail(fmt.Errorf("it has %d answers to %d questions", got, n))
	}
	return c.err == nil
}

// Cuts codes the answer to Retain, which must fill cuts exactly.
func (c *Coder) Cuts(cuts []sdk.Cut) {
	c.frame(func() {
		if !c.answers(len(cuts)) {
			return
		}
		for i := range cuts {
			c.frame(func() {
				c.int64(&cuts[i].DeleteBefore)
				c.bool(&cuts[i].Hold)
				c.int64(&cuts[i].HoldFrom)
				String(c, &cuts[i].Reason)
			})
		}
	})
}

func (c *Coder) entity(e *sdk.Entity) {
	c.frame(func() {
		String(c, &e.Kind)
		String(c, &e.Name)
		String(c, &e.Client)
	})
}

func (c *Coder) entityState(s *sdk.EntityState) {
	c.frame(func() {
		c.values(&s.Config)
		c.values(&s.Effective)
		Int32(c, &s.Partitions)
		Int32(c, &s.ReplicationFactor)
	})
}

// Change codes the request of Review.
func (c *Coder) Change(change *sdk.Change) {
	c.frame(func() {
		String(c, &change.Action)
		c.entity(&change.Entity)
		String(c, &change.Principal)
		c.entityState(&change.Before)
		c.entityState(&change.After)
		c.values(&change.Settings)
	})
}

// Verdict codes the answer to Review.
func (c *Coder) Verdict(v *sdk.Verdict) {
	c.frame(func() {
		String(c, &v.Deny)
		list(c, &v.Warnings, String)
		c.values((*sdk.Values)(&v.Set))
		list(c, &v.Unset, String)
	})
}

// EntityConfig codes the request of Apply.
func (c *Coder) EntityConfig(e *sdk.EntityConfig) {
	c.frame(func() {
		c.entity(&e.Entity)
		c.values(&e.Config)
		c.values(&e.Settings)
	})
}

// Rejection codes the answer to Check. Nil accepts the write.
func (c *Coder) Rejection(r **sdk.Rejection) {
	var rejection sdk.Rejection
	rejected := *r != nil
	if rejected {
		rejection = **r
	}
	c.frame(func() {
		c.bool(&rejected)
		Int32(c, &rejection.Record)
		String(c, &rejection.Message)
	})
	if c.reading && rejected {
		*r = new(rejection)
	}
}
