import org.apache.kafka.common.config.types.Password;
import org.apache.kafka.security.PasswordEncoder;

/** Decrypts args[1] with the secret args[0] as Kafka 3.9 does, and prints it encrypted anew. */
public class Recode {
    public static void main(String[] args) throws Exception {
        PasswordEncoder encoder = PasswordEncoder.encrypting(new Password(args[0]), null, "AES/CBC/PKCS5Padding", 128, 4096);
        System.out.print(encoder.encode(encoder.decode(args[1])));
    }
}
