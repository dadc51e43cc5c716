// Counts the words of "lines" into "counts", exactly once: WordCount SERVERS STATE_DIRECTORY.

import java.util.*;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.Materialized;

public class WordCount {
    public static void main(String[] arguments) {
        var builder = new StreamsBuilder();
        builder.<String, String>stream("lines")
                .flatMapValues(line -> List.of(line.split(" ")))
                .groupBy((key, word) -> word)
                .count(Materialized.as("totals"))
                .toStream()
                .mapValues(count -> count.toString())
                .to("counts");

        var config = new Properties();
        config.put("bootstrap.servers", arguments[0]);
        config.put("state.dir", arguments[1]);
        config.put("application.id", "words");
        config.put("processing.guarantee", "exactly_once_v2");
        config.put("default.key.serde", Serdes.StringSerde.class);
        config.put("default.value.serde", Serdes.StringSerde.class);
        config.put("statestore.cache.max.bytes", 0); // so that every count is written, and can be checked
        config.put("session.timeout.ms", 3000);
        config.put("heartbeat.interval.ms", 200);

        var streams = new KafkaStreams(builder.build(), new StreamsConfig(config));
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) Runtime.getRuntime().halt(1);
        });
        streams.start();
    }
}
