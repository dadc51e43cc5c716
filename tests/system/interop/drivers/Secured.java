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

    static double metric(KafkaProducer<?, ?> producer, String name) {
        return producer.metrics().entrySet().stream().filter(each -> each.getKey().name().equals(name))
                .mapToDouble(each -> (Double) each.getValue().metricValue()).sum();
    }

    static int roundTrip(Properties settings, String topic) throws Exception {
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            producer.send(new ProducerRecord<>(topic, "x".repeat(500_000))).get();
            // It writes on until it has logged in again this often, which must never fail.
            var wanted = Integer.parseInt(settings.getProperty("reauthentications", "0"));
            while (metric(producer, "successful-reauthentication-total") < wanted) {
                producer.send(new ProducerRecord<>(topic, "more")).get();
                Thread.sleep(100);
            }
            if (metric(producer, "failed-reauthentication-total") > 0) return -1;
        }
        settings.putAll(Map.of("group.id", topic, "auto.offset.reset", "earliest", "fetch.max.wait.ms", "20"));
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            return consumer.poll(Duration.ofSeconds(60)).iterator().next().value().length();
        }
    }
}
