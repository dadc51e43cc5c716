// A JUnit suite on a kafkalite cluster. It needs junit-jupiter, kafka-clients and gson, and kafkalite on PATH.

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.gson.Gson;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;
import org.junit.jupiter.api.AfterAll;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;

class OrdersTest {
    static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();
    static Process up;
    static JsonObject cluster;

    @BeforeAll
    static void startCluster() throws Exception {
        up = new ProcessBuilder("kafkalite", "up", "--json", "--exit-with-stdin", "--kafka-port=0", "--grpc-port=0")
                .redirectError(ProcessBuilder.Redirect.INHERIT)
                .start();
        cluster = JsonParser.parseString(up.inputReader().readLine()).getAsJsonObject();
    }

    @AfterAll
    static void stopCluster() throws Exception {
        up.getOutputStream().close(); // As happens by itself if this JVM dies.
        assertEquals(0, up.waitFor());
    }

    @AfterEach
    void resetCluster() throws Exception {
        control("heal", Map.of());
        control("empty", Map.of());
    }

    /** Works one of the cluster's controls, and returns its result. */
    static JsonElement control(String name, Map<String, ?> arguments) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(cluster.get("control_url").getAsString() + "/" + name))
                .header("Authorization", "Bearer " + cluster.get("control_token").getAsString())
                .POST(HttpRequest.BodyPublishers.ofString(new Gson().toJson(arguments)))
                .build();
        var response = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
        assertEquals(200, response.statusCode(), response.body());
        return JsonParser.parseString(response.body()).getAsJsonObject().get("result");
    }

    @Test
    void aLostReplyDoesNotRepeatAnOrder() throws Exception {
        control("create_topic", Map.of("name", "orders"));
        var fault = control("lose_replies", Map.of("api", "Produce", "times", 1)).getAsJsonObject().get("fault");

        Map<String, Object> settings = Map.of("bootstrap.servers", cluster.get("bootstrap_servers").getAsString());
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            assertEquals(0, producer.send(new ProducerRecord<>("orders", "paid")).get().offset());
            assertEquals(1, producer.send(new ProducerRecord<>("orders", "shipped")).get().offset());
        }

        assertEquals(1, control("lift", Map.of("fault", fault)).getAsJsonObject().get("fired").getAsInt());
    }
}
