// Writes a record and reads it back with each properties file, and prints a line for how that went.

import java.io.FileInputStream;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.ExecutionException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.serialization.*;

public class Secured {
    public static void main(String[] files) throws Exception {
        for (var file : files) {
            var settings = new Properties();
            settings.load(new FileInputStream(file));
            try {
                System.out.println(roundTrip(settings, UUID.randomUUID().toString()));
            } catch (ExecutionException error) {
                System.out.println(error.getCause().getClass().getSimpleName());
            }
        }
    }

    static int roundTrip(Properties settings, String topic) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(topic, "x".repeat(500_000))).get();
        }
        settings.putAll(Map.of("group.id", topic, "auto.offset.reset", "earliest", "fetch.max.wait.ms", "20"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            return consumer.poll(Duration.ofSeconds(60)).iterator().next().value().length();
        }
    }
}
