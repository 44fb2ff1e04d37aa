import java.io.BufferedReader;
import java.io.ByteArrayInputStream;
import java.io.ByteArrayOutputStream;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.nio.charset.StandardCharsets;
import java.util.Arrays;
import java.util.Base64;
import org.apache.kafka.common.utils.internals.Exit;

/**
 * Runs Kafka's tools one after another in one JVM. Each line that comes in has a tool's standard input, its main class and
 * its arguments. The answer has its exit code, standard output and standard error. All but the code is Base64, with commas between.
 */
public final class Scripts {
    private static Integer code;

    private Scripts() {}

    /** Unwinds a tool that has asked to exit. */
    private static final class Exited extends Error {
        private static final long serialVersionUID = 1L;
    }

    public static void main(String[] unused) throws IOException, ReflectiveOperationException {
        var requests = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        var answers = System.out;
        var out = new ByteArrayOutputStream();
        var err = new ByteArrayOutputStream();
        System.setOut(new PrintStream(out, true, StandardCharsets.UTF_8));
        System.setErr(new PrintStream(err, true, StandardCharsets.UTF_8));
        Exit.setExitProcedure((status, message) -> {
            if (code == null) { // Some tools catch everything, and exit again.
                code = status;
            }
            throw new Exited();
        });
        for (String line = requests.readLine(); line != null; line = requests.readLine()) {
            String[] fields = line.split(",", -1);
            System.setIn(new ByteArrayInputStream(Base64.getDecoder().decode(fields[0])));
            run(text(fields[1]), Arrays.stream(fields).skip(2).map(Scripts::text).toArray(String[]::new));
            var encoder = Base64.getEncoder();
            answers.println(code + "," + encoder.encodeToString(out.toByteArray()) + "," + encoder.encodeToString(err.toByteArray()));
            out.reset();
            err.reset();
        }
        Runtime.getRuntime().halt(0);
    }

    private static void run(String tool, String[] args) throws ReflectiveOperationException {
        code = null;
        try {
            Class.forName(tool).getMethod("main", String[].class).invoke(null, (Object) args);
        } catch (InvocationTargetException e) {
            if (code == null) {
                e.getCause().printStackTrace();
                code = 1;
            }
        }
        if (code == null) {
            code = 0;
        }
    }

    private static String text(String field) {
        return new String(Base64.getDecoder().decode(field), StandardCharsets.UTF_8);
    }
}
