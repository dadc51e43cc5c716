// Runs the main methods of Kafka's command-line tools one after another, so that one JVM serves them all.

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import java.io.*;
import java.lang.reflect.InvocationTargetException;
import java.util.*;
import org.apache.kafka.common.utils.internals.Exit;

public class Tools {
    static class Request {
        String tool, stdin;
        String[] arguments;
    }

    static class Exited extends Error {}

    // The first one counts: a tool that catches Exited would go on to exit again.
    static Integer status;

    public static void main(String[] arguments) throws Exception {
        var gson = new Gson();
        var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        var output = new PrintStream(System.out, true, UTF_8);
        Exit.setExitProcedure((code, message) -> {
            if (status == null) status = code;
            throw new Exited();
        });
        for (String line; (line = input.readLine()) != null; ) {
            output.println(gson.toJson(Map.of("result", run(gson.fromJson(line, Request.class)))));
        }
        Runtime.getRuntime().halt(0);
    }

    static List<Object> run(Request r) throws ReflectiveOperationException {
        var printed = new ByteArrayOutputStream();
        System.setIn(new ByteArrayInputStream(r.stdin.getBytes(UTF_8)));
        System.setOut(new PrintStream(printed, true, UTF_8));
        status = null;
        try {
            Class.forName("org.apache.kafka.tools." + r.tool).getMethod("main", String[].class)
                    .invoke(null, (Object) r.arguments);
        } catch (InvocationTargetException error) {
            if (status == null) {
                error.getCause().printStackTrace(System.out);
                status = 1;
            }
        }
        return List.of(status == null ? 0 : status, printed.toString(UTF_8));
    }
}
