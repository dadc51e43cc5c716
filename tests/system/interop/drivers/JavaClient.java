// Drives the Java client: a JSON request on each line of input, and a JSON answer on each line of output.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.*;
import java.time.Duration;
import java.util.*;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.*;

public class JavaClient {
    static class Request {
        String call, servers, codec, topic, group, name, value, assignor, protocol, transactional_id;
        boolean commit;
        int partition, partitions;
        List<List<String>> pairs;
        Map<String, String> headers;
    }

    static final Map<String, Class<?>> ASSIGNORS =
            Map.of("range", RangeAssignor.class, "cooperative-sticky", CooperativeStickyAssignor.class);

    static Producer<String, String> producer;
    static Consumer<String, String> consumer;
    static Admin admin;

    public static void main(String[] arguments) throws IOException {
        var gson = new Gson();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var output = new PrintStream(System.out, true, UTF_8);
        for (String line; (line = input.readLine()) != null; ) {
            try {
                output.println(gson.toJson(Collections.singletonMap("result", run(gson.fromJson(line, Request.class)))));
            } catch (Exception error) {
                error.printStackTrace();
                output.println(gson.toJson(Map.of("error", error.toString())));
            }
        }
        System.exit(0);
    }

    static Object run(Request r) throws Exception {
        switch (r.call) {
            case "open_producer" -> openProducer(r);
            case "begin_transaction" -> producer.beginTransaction();
            case "end_transaction" -> { if (r.commit) producer.commitTransaction(); else producer.abortTransaction(); }
            case "send" -> { return send(r); }
            case "close_producer" -> producer.close();
            case "open_consumer" -> join(r);
            case "poll" -> { return poll(); }
            case "assignment" -> { return consumer.assignment().stream().map(TopicPartition::partition).toList(); }
            case "commit" -> consumer.commitSync();
            case "close_consumer" -> consumer.close();
            case "open_admin" -> admin = Admin.create(Map.of("bootstrap.servers", r.servers));
            case "close_admin" -> admin.close();
            default -> { return administer(r); }
        }
        return null;
    }

    static void openProducer(Request r) {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", r.servers, "compression.type", r.codec));
        if (r.transactional_id != null) config.put("transactional.id", r.transactional_id);
        producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        if (r.transactional_id != null) producer.initTransactions();
    }

    static long send(Request r) throws Exception {
        var sent = new ArrayList<Future<RecordMetadata>>();
        for (var pair : r.pairs) {
            var record = new ProducerRecord<>(r.topic, r.partition, pair.get(0), pair.get(1));
            r.headers.forEach((name, value) -> record.headers().add(name, value.getBytes(UTF_8)));
            sent.add(producer.send(record));
        }
        long offset = -1;
        for (var each : sent) offset = each.get().offset();
        return offset;
    }

    static void join(Request r) {
        var config = new HashMap<String, Object>(
                Map.of("bootstrap.servers", r.servers, "group.id", r.group, "auto.offset.reset", "earliest"));
        if (r.protocol != null) config.put("group.protocol", r.protocol);
        if (r.assignor != null) {
            config.put("partition.assignment.strategy", List.of(ASSIGNORS.get(r.assignor)));
            config.put("heartbeat.interval.ms", 200);
        }
        consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
        consumer.subscribe(List.of(r.topic));
    }

    static List<Object> poll() {
        var records = new ArrayList<Object>();
        for (var each : consumer.poll(Duration.ofMillis(50))) {
            var headers = new HashMap<String, String>();
            each.headers().forEach(header -> headers.put(header.key(), new String(header.value(), UTF_8)));
            records.add(Arrays.asList(each.partition(), each.offset(), each.key(), each.value(), headers));
        }
        return records;
    }

    @SuppressWarnings({"deprecation", "removal"}) // listGroups came in 4.0, and this file also runs on 3.9
    static Object administer(Request r) throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, Objects.toString(r.topic, ""));
        return switch (r.call) {
            case "create_topic" -> admin.createTopics(List.of(new NewTopic(r.topic, r.partitions, (short) 3))).all().get();
            case "add_partitions" -> admin.createPartitions(Map.of(r.topic, NewPartitions.increaseTo(r.partitions)))
                    .all().get();
            case "replicas" -> admin.describeTopics(List.of(r.topic)).allTopicNames().get().get(r.topic).partitions()
                    .stream().map(each -> each.replicas().stream().map(Node::id).toList()).toList();
            case "set_config" -> admin.incrementalAlterConfigs(Map.of(resource,
                    List.of(new AlterConfigOp(new ConfigEntry(r.name, r.value), AlterConfigOp.OpType.SET)))).all().get();
            case "config" -> admin.describeConfigs(List.of(resource)).all().get().get(resource).get(r.name).value();
            case "delete_topic" -> admin.deleteTopics(List.of(r.topic)).all().get();
            case "delete_topic_by_id" -> admin.deleteTopics(TopicCollection.ofTopicIds(List.of(
                    admin.describeTopics(List.of(r.topic)).allTopicNames().get().get(r.topic).topicId()))).all().get();
            case "features" -> admin.describeFeatures().featureMetadata().get().finalizedFeatures().entrySet().stream()
                    .map(each -> each.getKey() + "=" + each.getValue().maxVersionLevel()).sorted().toList();
            case "groups" -> admin.listConsumerGroups().all().get().stream().map(each -> each.groupId()).toList();
            case "member_count" -> admin.describeConsumerGroups(List.of(r.group)).all().get().get(r.group).members().size();
            case "committed" -> admin.listConsumerGroupOffsets(r.group).partitionsToOffsetAndMetadata().get()
                    .get(new TopicPartition(r.topic, r.partition)).offset();
            case "delete_group" -> admin.deleteConsumerGroups(List.of(r.group)).all().get();
            default -> throw new IllegalArgumentException("No such call: " + r.call);
        };
    }
}
