import java.io.IOException;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import javax.security.auth.x500.X500Principal;
import org.apache.kafka.common.security.ssl.SslPrincipalMapper;

/** Takes pairs of a subject in hexadecimal DER and mapping rules, and prints the user that Kafka makes of each. */
public final class Principals {
    private Principals() {}

    public static void main(String[] args) {
        PrintStream out = new PrintStream(System.out, true, StandardCharsets.UTF_8);
        for (int i = 0; i < args.length; i += 2) {
            String name = new X500Principal(HexFormat.of().parseHex(args[i])).getName();
            try {
                out.println(SslPrincipalMapper.fromRules(args[i + 1].isEmpty() ? null : args[i + 1]).getName(name));
            } catch (IOException noRuleMatches) {
                out.println("(none)");
            }
        }
    }
}
