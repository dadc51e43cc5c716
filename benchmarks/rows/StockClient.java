// Kafka's Java client at its defaults. Each line of input names a piece of work, and gets a line of figures.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.*;
import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.atomic.*;
import java.util.concurrent.locks.LockSupport;
import java.util.function.BooleanSupplier;
import java.util.zip.CRC32C;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.*;

public class StockClient {
    static class Request {
        String call, servers, topic, protocol;
        int count, size, rate, members;
    }

    static final Duration POLL = Duration.ofMillis(100);
    static final long PATIENCE_NS = TimeUnit.SECONDS.toNanos(300);
    static final byte[] NOISE = new byte[1 << 20];

    public static void main(String[] arguments) throws Exception {
        new Random(1).nextBytes(NOISE);
        var gson = new Gson();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        for (String line; (line = input.readLine()) != null; ) {
            var r = gson.fromJson(line, Request.class);
            try {
                System.out.println(gson.toJson(Map.of("result", switch (r.call) {
                    case "stream" -> write(r, false);
                    case "one_at_a_time" -> write(r, true);
                    case "send_to_receipt" -> sendToReceipt(r);
                    case "catch_up" -> catchUp(r);
                    default -> throw new IllegalArgumentException(r.call);
                })));
            } catch (Exception error) {
                System.out.println(gson.toJson(Map.of("error", error.toString())));
            }
        }
    }

    static KafkaProducer<byte[], byte[]> producer(Request r, boolean lingers) {
        var settings = new HashMap<String, Object>(Map.of("bootstrap.servers", r.servers));
        if (!lingers) settings.put("linger.ms", "0");
        var producer = new KafkaProducer<>(settings, new ByteArraySerializer(), new ByteArraySerializer());
        producer.partitionsFor(r.topic);
        return producer;
    }

    static KafkaConsumer<byte[], byte[]> consumer(Request r, Map<String, Object> more) {
        var settings = new HashMap<>(more);
        settings.putAll(Map.of("bootstrap.servers", r.servers, "auto.offset.reset", "earliest"));
        return new KafkaConsumer<>(settings, new ByteArrayDeserializer(), new ByteArrayDeserializer());
    }

    // No two values are alike. Each begins with `stamp`.
    static ProducerRecord<byte[], byte[]> record(Request r, int number, long stamp) {
        int from = (int) (number * 7919L % (NOISE.length - r.size));
        byte[] value = Arrays.copyOfRange(NOISE, from, from + r.size);
        ByteBuffer.wrap(value).putLong(stamp);
        return new ProducerRecord<>(r.topic, ("key-" + number % 50_000).getBytes(UTF_8), value);
    }

    static long checksum(byte[] key, byte[] value) {
        var crc = new CRC32C();
        crc.update(key);
        crc.update(value);
        return crc.getValue();
    }

    // A write that waits for its answer has nothing to linger for.
    static Map<String, Number> write(Request r, boolean waits) throws Exception {
        var failure = new AtomicReference<Exception>();
        long sum = 0;
        try (var producer = producer(r, !waits)) {
            long start = System.nanoTime();
            for (int number = 0; number < r.count; number++) {
                var record = record(r, number, number);
                sum += checksum(record.key(), record.value());
                var sent = producer.send(record, (where, error) -> failure.compareAndSet(null, error));
                if (waits) sent.get();
            }
            producer.flush();
            if (failure.get() != null) throw failure.get();
            return Map.of("seconds", (System.nanoTime() - start) / 1e9, "checksum", sum);
        }
    }

    // A record's delay counts from when it was due, so that a stall shows in every record that it holds up.
    static Map<String, Number> sendToReceipt(Request r) throws Exception {
        var delays = new long[r.count];
        var sending = Executors.newSingleThreadExecutor();
        try (var producer = producer(r, false); var consumer = consumer(r, Map.of())) {
            var partitions = consumer.partitionsFor(r.topic).stream()
                    .map(each -> new TopicPartition(r.topic, each.partition())).toList();
            consumer.assign(partitions);
            for (var each : partitions) {  // every connection is made before the clock starts
                producer.send(new ProducerRecord<>(r.topic, each.partition(), null, new byte[0])).get();
            }
            long deadline = System.nanoTime() + PATIENCE_NS, sum = 0;
            for (int seen = 0; seen < partitions.size(); checkTime(deadline)) seen += consumer.poll(POLL).count();
            Future<Long> sent = sending.submit(() -> {
                long start = System.nanoTime(), sentSum = 0;
                for (int number = 0; number < r.count; number++) {
                    long due = start + number * 1_000_000_000L / r.rate;
                    for (long wait; (wait = due - System.nanoTime()) > 0; ) LockSupport.parkNanos(wait);
                    var record = record(r, number, due);
                    sentSum += checksum(record.key(), record.value());
                    producer.send(record);
                }
                return sentSum;
            });
            for (int received = 0; received < r.count; checkTime(deadline)) {
                var records = consumer.poll(POLL);
                long now = System.nanoTime();
                for (var record : records) {
                    delays[received++] = now - ByteBuffer.wrap(record.value()).getLong();
                    sum += checksum(record.key(), record.value());
                }
            }
            if (sum != sent.get()) throw new IllegalStateException("Other records came than were sent");
        } finally {
            sending.shutdownNow();
        }
        Arrays.sort(delays);
        return Map.of("p50", delays[r.count / 2] / 1e6, "p99", delays[(int) (r.count * 0.99)] / 1e6);
    }

    // From the first subscription to the last record, so the group's forming counts. A record that a rebalance
    // gives out again counts once.
    static Map<String, Number> catchUp(Request r) throws Exception {
        var settings = Map.<String, Object>of("group.id", r.topic + UUID.randomUUID(), "group.protocol", r.protocol);
        var next = new ConcurrentHashMap<Integer, AtomicLong>();
        var received = new LongAdder();
        var sum = new LongAdder();
        var end = new AtomicLong();
        BooleanSupplier isDone = () -> received.sum() >= r.count;
        var consumers = new ArrayList<KafkaConsumer<byte[], byte[]>>();
        for (int member = 0; member < r.members; member++) consumers.add(consumer(r, settings));
        var members = Executors.newFixedThreadPool(r.members);
        long start = System.nanoTime();
        try {
            var running = consumers.stream().map(consumer -> members.submit(() -> {
                try (consumer) {
                    consumer.subscribe(List.of(r.topic));
                    for (; !isDone.getAsBoolean(); checkTime(start + PATIENCE_NS)) {
                        for (var record : consumer.poll(POLL)) {
                            var expected = next.computeIfAbsent(record.partition(), index -> new AtomicLong());
                            if (expected.compareAndSet(record.offset(), record.offset() + 1)) {
                                sum.add(checksum(record.key(), record.value()));
                                received.increment();
                            }
                        }
                    }
                    end.compareAndSet(0, System.nanoTime());
                }
            })).toList();
            for (var member : running) member.get();
        } finally {
            members.shutdownNow();
        }
        double closingMs = (System.nanoTime() - end.get()) / 1e6;
        return Map.of("seconds", (end.get() - start) / 1e9, "checksum", sum.sum(), "closing_ms", closingMs);
    }

    static void checkTime(long deadline) {
        if (System.nanoTime() > deadline) throw new IllegalStateException("Some records never came");
    }
}
