import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;

/**
 * Runs many of Kafka's tools in one JVM. Each line of input is a main class and its arguments, with tabs between.
 * After each it prints "=== ok" or "=== failed".
 */
public final class Tools {
    private Tools() {}

    /** Stands in for the end of the process. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1;
        final int status;

        Exited(int status) {
            this.status = status;
        }
    }

    public static void main(String[] args) throws Exception {
        org.apache.kafka.common.utils.internals.Exit.setExitProcedure((status, message) -> {
            throw new Exited(status);
        });
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line = input.readLine(); line != null; line = input.readLine()) {
            System.out.println(run(line.split("\t")) ? "=== ok" : "=== failed");
        }
        Runtime.getRuntime().halt(0);
    }

    private static boolean run(String[] words) throws ReflectiveOperationException {
        try {
            Class.forName(words[0]).getMethod("main", String[].class).invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
            return true;
        } catch (InvocationTargetException e) {
            return e.getCause() instanceof Exited exited && exited.status == 0;
        }
    }
}
