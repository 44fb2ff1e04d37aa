import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.clients.producer.RecordMetadata;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Produces or consumes with the Java client on the class path. README.md has the command line. */
public final class WithJava {
    private WithJava() {}

    public static void main(String[] args) throws ExecutionException, InterruptedException {
        if (args[0].equals("produce")) {
            produce(args[1], args[2]);
        } else {
            consume(args[1], args[2], args[3], Integer.parseInt(args[4]));
        }
    }

    private static void produce(String address, String topic) throws ExecutionException, InterruptedException {
        Map<String, List<String[]>> byCodec = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))
                .lines()
                .map(line -> line.split(" "))
                .collect(Collectors.groupingBy(words -> words[0]));
        for (String codec : byCodec.keySet()) {
            Map<String, Object> config = Map.of("bootstrap.servers", address, "compression.type", codec);
            try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
                List<Future<RecordMetadata>> sent = new ArrayList<>();
                for (String[] words : byCodec.get(codec)) {
                    sent.add(producer.send(new ProducerRecord<>(topic, words[1], words[2])));
                }
                for (Future<RecordMetadata> acknowledgement : sent) {
                    acknowledgement.get();
                }
            }
        }
    }

    private static void consume(String address, String topic, String group, int count) {
        Map<String, Object> config = Map.of("bootstrap.servers", address, "group.id", group, "auto.offset.reset", "earliest");
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int read = 0; read < count; ) {
                for (ConsumerRecord<String, String> record : consumer.poll(Duration.ofSeconds(1))) {
                    System.out.println(record.key() + " " + record.value());
                    read++;
                }
            }
            consumer.commitSync();
        }
    }
}
