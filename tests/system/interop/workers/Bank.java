// The worker of bank.py on the Java client: Bank SERVERS TRANSACTIONAL_ID.

import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.KafkaException;
import org.apache.kafka.common.serialization.*;

public class Bank {
    public static void main(String[] arguments) {
        var producer = new KafkaProducer<>(
                Map.<String, Object>of("bootstrap.servers", arguments[0], "transactional.id", arguments[1]),
                new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        var consumer = new KafkaConsumer<>(
                Map.<String, Object>of(
                        "bootstrap.servers", arguments[0],
                        "group.id", "bank",
                        "isolation.level", "read_committed",
                        "enable.auto.commit", false,
                        "auto.offset.reset", "earliest",
                        "session.timeout.ms", 3000,
                        "heartbeat.interval.ms", 200,
                        "fetch.max.wait.ms", 50,
                        "max.poll.records", 10),
                new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of("transfers"));
        for (int number = 0; ; ) {
            var records = consumer.poll(Duration.ofMillis(100));
            if (records.isEmpty() || book(producer, records, consumer.groupMetadata(), number++ % 4 == 1)) continue;
            // After a fatal error this throws, and the worker ends.
            producer.abortTransaction();
            for (var partition : records.partitions()) {
                consumer.seek(partition, records.records(partition).get(0).offset());
            }
        }
    }

    static boolean book(
            Producer<String, String> producer,
            ConsumerRecords<String, String> records,
            ConsumerGroupMetadata membership,
            boolean isDoomed) {
        producer.beginTransaction();
        try {
            for (var record : records) {
                String[] transfer = record.value().split(" ");
                producer.send(new ProducerRecord<>("ledger", transfer[1], transfer[0] + " -" + transfer[3]));
                producer.send(new ProducerRecord<>("ledger", transfer[2], transfer[0] + " " + transfer[3]));
            }
            if (isDoomed) {
                producer.send(new ProducerRecord<>("ledger", "forger", "forged"));
                producer.flush();
                return false;
            }
            producer.sendOffsetsToTransaction(records.nextOffsets(), membership);
            producer.commitTransaction();
            return true;
        } catch (KafkaException error) {
            error.printStackTrace();
            return false;
        }
    }
}
