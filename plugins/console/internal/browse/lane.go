package browse

import (
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/storage/batch"
)

// A lane fetches little at first, since a page may draw on thousands of them, and more each time.
const (
	firstFetchBytes = 16 << 10
	maxFetchBytes   = 1 << 20
	growth          = 4
)

// A lane is one partition's part in a scan.
//
// A log can only be read forwards. To go backwards, a lane reads a window at the top of its range,
// offers the window's matches in reverse, and goes on with a window below.
type lane struct {
	client.Partition
	// The offsets from low up to high have yet to be offered.
	low, high int64
	// ready are the matches that come next, in the page's order.
	ready      []Message
	fetchBytes int32

	// next is where the next fetch starts.
	next int64
	// A window runs from bottom up to high. It has span offsets, or more where its first batch starts earlier.
	bottom, span int64
	window       []Message
	windowBytes  int
}

func newLane(p client.Partition, low, high int64, backwards bool) *lane {
	l := &lane{Partition: p, low: low, high: high, next: low, fetchBytes: firstFetchBytes, span: 1}
	if backwards {
		l.openWindow()
	}
	return l
}

func (l *lane) openWindow() {
	l.bottom = max(l.low, l.high-l.span)
	l.next, l.window, l.windowBytes = l.bottom, nil, 0
}

// starved reports whether the lane must be read before the page can go on in order.
func (l *lane) starved() bool { return len(l.ready) == 0 && l.low < l.high }

// resume returns where a later page goes on, and false if nothing is left.
func (l *lane) resume(backwards bool) (int64, bool) {
	switch {
	case len(l.ready) > 0 && backwards:
		return l.ready[0].Offset + 1, true
	case len(l.ready) > 0:
		return l.ready[0].Offset, true
	case backwards:
		return l.high, l.low < l.high
	}
	return l.low, l.low < l.high
}

// take reads a fetch's reply into the lane.
func (s *scan) take(l *lane, reply kmsg.FetchResponseTopicPartition) error {
	l.fetchBytes = min(l.fetchBytes*growth, maxFetchBytes)
	s.page.ScannedBytes += int64(len(reply.RecordBatches))
	aborted := reply.AbortedTransactions
	for rest := reply.RecordBatches; l.next < l.high && len(l.ready) < s.Limit && !s.spent(); {
		b, after, err := batch.Next(rest)
		if err != nil {
			break // A reply may end in a part of a batch.
		}
		rest = after
		from := l.next
		if s.backwards && l.next == l.bottom {
			l.bottom = max(l.low, min(l.bottom, b.BaseOffset()))
			from = l.bottom
		}
		l.next = max(l.next, b.LastOffset()+1)
		isAborted := func(a kmsg.FetchResponseTopicPartitionAbortedTransaction) bool {
			return b.Transactional() && a.ProducerID == b.ProducerID() && a.FirstOffset <= b.LastOffset()
		}
		if b.Control() {
			aborted = slices.DeleteFunc(aborted, isAborted)
		} else if !slices.ContainsFunc(aborted, isAborted) {
			if err := s.takeBatch(l, b, from); err != nil {
				return err
			}
		}
	}
	if !s.backwards {
		l.low = l.next
	} else if l.next >= l.high {
		l.closeWindow()
	}
	return nil
}

func (s *scan) takeBatch(l *lane, b batch.View, from int64) error {
	for r, err := range b.Records() {
		if err != nil {
			return err
		}
		size := len(r.Key) + len(r.Value) + len(r.Headers)
		s.unpackedBytes += int64(size)
		if r.Offset < from || r.Offset >= l.high {
			continue
		}
		s.page.ScannedRecords++
		l.windowBytes += size + 1
		c := candidateOf(s.topic.Name, r)
		if !s.matches(c) {
			continue
		}
		m := newMessage(l.Index, c)
		s.heldBytes += m.footprint()
		if s.backwards {
			l.window = append(l.window, m)
			s.trim(l)
		} else if l.ready = append(l.ready, m); len(l.ready) == s.Limit {
			l.next = r.Offset + 1
			break
		}
	}
	return nil
}

// trim drops a window's oldest match once it has more than a page can take.
func (s *scan) trim(l *lane) {
	if len(l.window) > s.Limit {
		s.heldBytes -= l.window[0].footprint()
		l.bottom, l.window[0], l.window = l.window[0].Offset+1, Message{}, l.window[1:]
	}
}

func (l *lane) closeWindow() {
	slices.Reverse(l.window)
	l.ready, l.span = l.window, l.high-l.bottom
	if l.windowBytes < maxFetchBytes {
		l.span = min(l.span*growth, l.high)
	}
	l.high = l.bottom
	l.openWindow()
}
