import java.util.Map;
import java.util.Properties;
import java.util.Scanner;
import java.util.concurrent.atomic.AtomicBoolean;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes a record every 5 ms with Kafka's client at its defaults, and prints a line for each outcome:
 * "ok", or "error" and the reason. It ends when its input does, once nothing is in flight.
 */
public class Producer {
    public static void main(String[] args) throws Exception {
        var release = new Properties();
        release.load(KafkaProducer.class.getResourceAsStream("/kafka/kafka-version.properties"));
        System.out.println("version " + release.getProperty("version"));

        var running = new AtomicBoolean(true);
        var input = new Thread(() -> {
            new Scanner(System.in).hasNext();
            running.set(false);
        });
        input.setDaemon(true);
        input.start();

        Map<String, Object> settings = Map.of("bootstrap.servers", args[0]);
        try (var client = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            while (running.get()) {
                client.send(new ProducerRecord<>(args[1], "probe"),
                    (metadata, error) -> System.out.println(error == null ? "ok" : "error " + error));
                Thread.sleep(5);
            }
        }
    }
}
