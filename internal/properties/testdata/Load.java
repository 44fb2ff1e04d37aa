import java.io.*;
import java.nio.charset.StandardCharsets;
import java.util.*;

/** Reads one file in hex per line, and prints its sorted entries in hex, or "refused". */
public class Load {
    public static void main(String[] args) throws IOException {
        HexFormat hex = HexFormat.of();
        BufferedReader in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            Properties file = new Properties();
            try {
                file.load(new ByteArrayInputStream(hex.parseHex(line)));
            } catch (IllegalArgumentException e) {
                System.out.println("refused");
                continue;
            }
            TreeSet<String> entries = new TreeSet<>();
            for (String key : file.stringPropertyNames()) {
                entries.add(hex.formatHex(key.getBytes(StandardCharsets.UTF_8)) + "="
                    + hex.formatHex(file.getProperty(key).getBytes(StandardCharsets.UTF_8)));
            }
            System.out.println(String.join(" ", entries));
        }
    }
}
