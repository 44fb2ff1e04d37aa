package tests

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	kafkago "github.com/segmentio/kafka-go"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestGoClientsProduceAndConsumeInAGroup(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t, "group.initial.rebalance.delay.ms=0")
	libraries := map[string]fixture.Library{
		"franz-go": {Codecs: fixture.AllCodecs(), Produce: franzProduce, Consume: franzConsume},
		"kafka-go": {Codecs: fixture.AllCodecs(), Produce: kafkaGoProduce, Consume: kafkaGoConsume},
	}
	// Sarama picks each request's version from the Kafka release that it is told to expect.
	for _, version := range []sarama.KafkaVersion{
		sarama.V0_11_0_0, sarama.V1_0_0_0, sarama.V2_0_0_0, sarama.V2_1_0_0, sarama.V2_4_0_0, sarama.DefaultVersion,
		sarama.V3_6_0_0, sarama.MaxVersion,
	} {
		libraries["sarama-"+version.String()] = saramaLibrary(version)
	}
	// The subtests mostly wait, so they run side by side whatever the number of cores.
	var running sync.WaitGroup
	for name, library := range libraries {
		running.Go(func() { t.Run(name, func(t *testing.T) { library.RoundTrip(t, broker.Addr) }) })
	}
	running.Wait()
}

func codecID(name string) int { return slices.Index(fixture.AllCodecs(), name) }

func franzProduce(t *testing.T, addr, topic string, byCodec map[string][]fixture.Message) {
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for codec, messages := range byCodec {
		client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ProducerBatchCompression(codecs[codecID(codec)]))
		fixture.Check(t, err)
		t.Cleanup(client.Close)
		var records []*kgo.Record
		for _, m := range messages {
			records = append(records, &kgo.Record{Topic: topic, Key: []byte(m.Key), Value: []byte(m.Value)})
		}
		fixture.Produce(t, client, records...)
	}
}

func franzConsume(t *testing.T, addr, topic, group string, count int) (messages []fixture.Message) {
	client, err := kgo.NewClient(kgo.SeedBrokers(addr), kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic))
	fixture.Check(t, err)
	defer client.Close()
	ctx := fixture.Context(t)
	for len(messages) < count {
		fetches := client.PollFetches(ctx)
		fixture.Check(t, fetches.Err())
		for record := range fetches.RecordsAll() {
			messages = append(messages, fixture.Message{Key: string(record.Key), Value: string(record.Value)})
		}
	}
	fixture.Check(t, client.CommitUncommittedOffsets(ctx))
	return messages
}

func kafkaGoProduce(t *testing.T, addr, topic string, byCodec map[string][]fixture.Message) {
	for codec, messages := range byCodec {
		writer := &kafkago.Writer{
			Addr: kafkago.TCP(addr), Topic: topic, Compression: kafkago.Compression(codecID(codec)),
			RequiredAcks: kafkago.RequireAll, BatchTimeout: 10 * time.Millisecond,
		}
		var batch []kafkago.Message
		for _, m := range messages {
			batch = append(batch, kafkago.Message{Key: []byte(m.Key), Value: []byte(m.Value)})
		}
		fixture.Check(t, writer.WriteMessages(fixture.Context(t), batch...))
		fixture.Check(t, writer.Close())
	}
}

func kafkaGoConsume(t *testing.T, addr, topic, group string, count int) (messages []fixture.Message) {
	// Close waits out a long poll, which lasts 10 s by default.
	reader := kafkago.NewReader(kafkago.ReaderConfig{Brokers: []string{addr}, Topic: topic, GroupID: group, MaxWait: 2 * time.Second})
	defer reader.Close()
	ctx := fixture.Context(t)
	for range count {
		m, err := reader.ReadMessage(ctx)
		fixture.Check(t, err)
		messages = append(messages, fixture.Message{Key: string(m.Key), Value: string(m.Value)})
	}
	return messages
}

func saramaLibrary(version sarama.KafkaVersion) fixture.Library {
	configure := func() *sarama.Config {
		config := sarama.NewConfig()
		config.Version = version
		config.Producer.Return.Successes = true
		config.Consumer.Offsets.Initial = sarama.OffsetOldest
		return config
	}
	library := fixture.Library{Codecs: fixture.AllCodecs()}
	if !version.IsAtLeast(sarama.V2_1_0_0) {
		library.Codecs = library.Codecs[:codecID("zstd")]
	}
	library.Produce = func(t *testing.T, addr, topic string, byCodec map[string][]fixture.Message) {
		for codec, messages := range byCodec {
			config := configure()
			config.Producer.Compression = sarama.CompressionCodec(codecID(codec))
			producer, err := sarama.NewSyncProducer([]string{addr}, config)
			fixture.Check(t, err)
			var batch []*sarama.ProducerMessage
			for _, m := range messages {
				batch = append(batch, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(m.Key), Value: sarama.StringEncoder(m.Value)})
			}
			fixture.Check(t, producer.SendMessages(batch))
			fixture.Check(t, producer.Close())
		}
	}
	library.Consume = func(t *testing.T, addr, topic, group string, count int) []fixture.Message {
		consumer, err := sarama.NewConsumerGroup([]string{addr}, group, configure())
		fixture.Check(t, err)
		defer consumer.Close()
		ctx, done := context.WithCancel(fixture.Context(t))
		defer done()
		handler := &saramaHandler{count: count, done: done}
		for ctx.Err() == nil {
			fixture.Check(t, consumer.Consume(ctx, []string{topic}, handler))
		}
		return handler.messages
	}
	return library
}

// A saramaHandler collects count messages, then calls done.
type saramaHandler struct {
	count int
	done  func()

	mu       sync.Mutex
	messages []fixture.Message
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for m := range claim.Messages() {
		session.MarkMessage(m, "")
		h.mu.Lock()
		h.messages = append(h.messages, fixture.Message{Key: string(m.Key), Value: string(m.Value)})
		if len(h.messages) == h.count {
			h.done()
		}
		h.mu.Unlock()
	}
	return nil
}
