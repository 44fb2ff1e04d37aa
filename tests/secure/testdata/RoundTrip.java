import java.io.FileReader;
import java.io.IOException;
import java.io.Reader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import java.util.Properties;
import java.util.UUID;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Takes a number of milliseconds and files of client properties. With each file it produces for that long, and reads all back.
 * If there is a time, it also fails unless the producer logged in again meanwhile.
 */
public final class RoundTrip {
    private static final String VALUE = "0123456789".repeat(30_000);

    private RoundTrip() {}

    public static void main(String[] args) throws ExecutionException, InterruptedException, IOException {
        for (String file : List.of(args).subList(1, args.length)) {
            Properties config = new Properties();
            try (Reader text = new FileReader(file, StandardCharsets.UTF_8)) {
                config.load(text);
            }
            config.put("retry.backoff.ms", "10");
            config.put("fetch.max.wait.ms", "10");
            String topic = UUID.randomUUID().toString();
            consume(config, topic, produce(config, topic, Long.parseLong(args[0])));
            System.out.println("round trip");
        }
    }

    private static int produce(Properties config, String topic, long millis) throws ExecutionException, InterruptedException {
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(topic, VALUE)).get();
            int count = 1;
            for (long end = System.currentTimeMillis() + millis; System.currentTimeMillis() < end; count++) {
                Thread.sleep(50);
                producer.send(new ProducerRecord<>(topic, VALUE)).get();
            }
            if (millis > 0 && producer.metrics().entrySet().stream().noneMatch(
                    m -> m.getKey().name().equals("successful-reauthentication-total") && (double) m.getValue().metricValue() > 0)) {
                throw new IllegalStateException("the producer never logged in again");
            }
            return count;
        }
    }

    private static void consume(Properties config, String topic, int count) {
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            TopicPartition partition = new TopicPartition(topic, 0);
            consumer.assign(List.of(partition));
            consumer.seek(partition, 0);
            while (consumer.position(partition) < count) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofSeconds(1))) {
                    if (!record.value().equals(VALUE)) {
                        throw new IllegalStateException("another value at offset " + record.offset());
                    }
                }
            }
        }
    }
}
