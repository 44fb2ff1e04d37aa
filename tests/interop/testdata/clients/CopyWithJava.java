import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.ConsumerRecord;
import org.apache.kafka.clients.consumer.ConsumerRecords;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.errors.ProducerFencedException;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Copies a topic in transactions with the Java client on the class path. README.md has the command line. */
public final class CopyWithJava {
    private CopyWithJava() {}

    public static void main(String[] args) {
        String address = args[0];
        String target = args[2];
        String group = args[3];
        Map<String, Object> config = Map.of("bootstrap.servers", address, "group.id", group, "auto.offset.reset", "earliest",
                "enable.auto.commit", false, "isolation.level", "read_committed", "max.poll.records", 10);
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
                var producer = startProducer(address, group)) {
            consumer.subscribe(List.of(args[1]));
            for (int left = Integer.parseInt(args[4]); left > 0; ) {
                ConsumerRecords<String, String> records = consumer.poll(Duration.ofSeconds(1));
                if (records.isEmpty()) {
                    continue;
                }
                for (Runnable end : List.<Runnable>of(producer::abortTransaction, producer::commitTransaction)) {
                    producer.beginTransaction();
                    Map<TopicPartition, OffsetAndMetadata> offsets = new HashMap<>();
                    for (ConsumerRecord<String, String> record : records) {
                        producer.send(new ProducerRecord<>(target, record.value()));
                        offsets.put(new TopicPartition(record.topic(), record.partition()), new OffsetAndMetadata(record.offset() + 1));
                    }
                    producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
                    producer.flush();
                    end.run();
                }
                left -= records.count();
            }

            producer.beginTransaction();
            producer.send(new ProducerRecord<>(target, "zombie"));
            producer.flush();
            startProducer(address, group).close();
            try {
                producer.commitTransaction();
            } catch (ProducerFencedException expected) {
                System.out.println("fenced");
            }
        }
    }

    private static KafkaProducer<String, String> startProducer(String address, String transactionalId) {
        Map<String, Object> config = Map.of("bootstrap.servers", address, "transactional.id", transactionalId);
        var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }
}
