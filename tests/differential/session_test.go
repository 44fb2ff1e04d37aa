//go:build interop

package differential

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/rawkafka"
)

const answerTimeout = 30 * time.Second

// A session is one telling of a story to one broker.
type session struct {
	ctx      context.Context
	broker   *process.Broker
	versions map[kmsg.Key]int16
	version  int16  // Of the story's API.
	prefix   string // Makes the story's names its own.
	lags     bool   // KRaft answers a change before its broker has applied it.
	patience time.Duration
	began    time.Time

	conn     *rawkafka.Conn
	topicIDs map[string][16]byte
	answers  []answer
	barriers int
}

// An answer is a response, or a word for what came instead.
type answer struct {
	label string
	value any
}

func play(ctx context.Context, story story, broker *process.Broker, versions map[kmsg.Key]int16, prefix string, lags bool) (result transcript) {
	s := &session{
		ctx: ctx, broker: broker, versions: versions, version: versions[story.api], prefix: prefix, lags: lags,
		patience: answerTimeout, began: time.Now(), topicIDs: map[string][16]byte{},
	}
	defer func() {
		s.hangUp()
		cause := recover()
		result = s.transcript()
		if cause != nil {
			result[brokenOffField] = fmt.Sprint(cause)
		}
	}()
	story.tell(s)
	return nil
}

// name returns a name for a topic, group or client that no other story uses.
func (s *session) name(short string) string { return s.prefix + short }

// id returns a topic's id, or one that no topic has.
func (s *session) id(topic string) [16]byte {
	if id, ok := s.topicIDs[topic]; ok {
		return id
	}
	sum := sha256.Sum256([]byte(topic))
	s.topicIDs[topic] = [16]byte(sum[:])
	return s.topicIDs[topic]
}

// ask sends a request and notes the answer for comparison. The story may trim the response afterwards.
func (s *session) ask(label string, request kmsg.Request) kmsg.Response {
	return s.askLater(label, request)()
}

// askLater sends a request now. Its answer is read by the returned function, in the order of the requests.
func (s *session) askLater(label string, request kmsg.Request) func() kmsg.Response {
	conn := s.send(request)
	return func() kmsg.Response {
		response := request.ResponseKind()
		if err := s.receive(conn, response); err != nil {
			s.noteFailure(label, err)
		} else {
			s.note(label, response)
		}
		return response
	}
}

// note adds any value to the comparison.
func (s *session) note(label string, value any) { s.answers = append(s.answers, answer{label, value}) }

func (s *session) noteFailure(label string, err error) {
	s.hangUp()
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, syscall.ECONNRESET):
		s.note(label, word("closes the connection"))
	case errors.Is(err, os.ErrDeadlineExceeded):
		s.note(label, word("no answer"))
	default:
		s.note(label, word(err.Error()))
	}
}

// do sends a request whose answer is not compared.
func (s *session) do(request kmsg.Request) kmsg.Response {
	conn := s.send(request)
	response := request.ResponseKind()
	s.check(s.receive(conn, response))
	return response
}

// must is do, for a request that has to succeed.
func (s *session) must(request kmsg.Request) kmsg.Response {
	response := s.do(request)
	if code := firstError(response); code != 0 {
		s.check(fmt.Errorf("%s: %w", kmsg.NameForKey(request.Key()), kerr.ErrorForCode(code)))
	}
	return response
}

// await repeats a request until its first error code is one of those wanted.
func (s *session) await(request kmsg.Request, wanted ...int16) kmsg.Response {
	var response kmsg.Response
	s.until(kmsg.NameForKey(request.Key()), func() bool {
		response = s.do(request)
		return slices.Contains(wanted, firstError(response))
	})
	return response
}

func (s *session) until(what string, condition func() bool) {
	for deadline := time.After(answerTimeout); !condition(); {
		select {
		case <-deadline:
			s.check(fmt.Errorf("waited in vain for %s", what))
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// settle waits until Kafka has applied all changes so far: it applies them in order, so a newer topic's leader proves it.
// Klamm gets no such grace.
func (s *session) settle() {
	if s.lags {
		s.barriers++
		s.topic(fmt.Sprint("barrier", s.barriers), 1)
	}
}

// topic creates a topic with key=value configs, and returns its full name once it takes writes.
func (s *session) topic(short string, partitions int32, configs ...string) string {
	name := s.name(short)
	s.must(createTopics(newTopic(name, partitions, configs...)))
	s.adopt(name, partitions)
	return name
}

// adopt waits for a topic's leaders, and learns its id.
func (s *session) adopt(topic string, partitions int32) {
	versions := s.versions
	defer func() { s.versions = versions }()
	s.versions = map[kmsg.Key]int16{kmsg.Metadata: 12, kmsg.ListOffsets: 5}
	for partition := range partitions {
		s.await(listOffsets(topic, partition, latest), 0)
	}
	s.topicIDs[topic] = s.await(metadata(topic), 0).(*kmsg.MetadataResponse).Topics[0].TopicID
}

func (s *session) send(request kmsg.Request) *rawkafka.Conn {
	version, ok := s.versions[kmsg.Key(request.Key())]
	if !ok {
		s.check(fmt.Errorf("%s is not advertised", kmsg.NameForKey(request.Key())))
	}
	request.SetVersion(version)
	s.check(s.connection().Send(s.ctx, request))
	return s.conn
}

func (s *session) receive(conn *rawkafka.Conn, response kmsg.Response) error {
	ctx, cancel := context.WithTimeout(s.ctx, s.patience)
	defer cancel()
	body, err := conn.ReceiveBody(ctx, response.IsFlexible() && response.Key() != kmsg.ApiVersions.Int16())
	if err != nil {
		return err
	}
	if err := response.ReadFrom(body); err != nil {
		return fmt.Errorf("undecodable: %w", err)
	}
	// The decoder overlooks bytes after the last field.
	if extra := len(body) - len(response.AppendTo(nil)); extra > 0 {
		return fmt.Errorf("%d bytes too long", extra)
	}
	return nil
}

func (s *session) connection() *rawkafka.Conn {
	if s.conn == nil {
		conn, err := rawkafka.Dial(s.ctx, s.broker.Addr)
		s.check(err)
		conn.ClientID, s.conn = s.name("client"), conn
	}
	return s.conn
}

// aside sends a request that will wait for others, on a connection of its own.
func (s *session) aside(label string, request kmsg.Request) func() kmsg.Response {
	main := s.conn
	s.conn = nil
	finish := s.askLater(label, request)
	own := s.conn
	s.conn = main
	return func() kmsg.Response {
		defer own.Close()
		return finish()
	}
}

func (s *session) hangUp() {
	if s.conn != nil {
		_ = s.conn.Close()
		s.conn = nil
	}
}

// check breaks off the story on an error.
func (s *session) check(err error) {
	if err != nil {
		panic(err)
	}
}
