import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Counts the values of the topic "clicks" in windows of ten seconds, exactly once, and writes every step of every count
 * to "counts" under the key VALUE@START. The arguments are the brokers' addresses and a folder for the state store.
 */
public final class CountInWindows {
    private CountInWindows() {}

    public static void main(String[] args) {
        var topology = new StreamsBuilder();
        topology.<String, String>stream("clicks")
                .groupBy((user, page) -> page)
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofHours(1)))
                .count(Materialized.as("by-page"))
                .toStream()
                .map((window, count) -> KeyValue.pair(window.key() + "@" + window.window().start(), count.toString()))
                .to("counts");

        var config = new Properties();
        config.put("application.id", "counter");
        config.put("bootstrap.servers", args[0]);
        config.put("state.dir", args[1]);
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("replication.factor", 3);
        config.put("num.stream.threads", 2);
        config.put("statestore.cache.max.bytes", 0);
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        config.put("group.instance.id", "only"); // After a kill, the next run need not wait for this one's session.
        new KafkaStreams(topology.build(), config).start();
    }
}
