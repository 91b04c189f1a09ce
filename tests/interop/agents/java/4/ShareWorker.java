import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Three share consumers, which run until stdin ends. A job's value says what to do with it: ok,
 * once (release it the first time), slow (maybe renew it first), never (release it) or bad (reject it).
 * Prints "got PARTITION OFFSET KEY DELIVERY" for each, and "acked KEY" once an acceptance is confirmed.
 */
final class ShareWorker {
    private static volatile boolean leaving;

    public static void main(String[] arguments) throws Exception {
        var threads = new ArrayList<Thread>();
        for (int count = 0; count < 3; count++) {
            threads.add(new Thread(() -> work(arguments[0], arguments[1], arguments[2])));
        }
        threads.forEach(Thread::start);
        System.in.readAllBytes();
        leaving = true;
        for (var thread : threads) {
            thread.join();
        }
    }

    private static void work(String bootstrap, String group, String topic) {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", bootstrap,
                "group.id", group,
                "share.acknowledgement.mode", "explicit",
                "max.poll.records", 20);
        var renewed = new HashSet<String>();
        try (var consumer = new KafkaShareConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            while (!leaving) {
                var accepted = new ArrayList<ConsumerRecord<String, String>>();
                var jobs = consumer.poll(Duration.ofMillis(100));
                // The client stalls on a renewal if another node answers its part of the commit later.
                var renews = jobs.partitions().size() == 1;
                for (var job : jobs) {
                    int delivery = job.deliveryCount().orElseThrow();
                    Agent.say("got", job.partition(), job.offset(), job.key(), delivery);
                    var verdict = switch (job.value()) {
                        case "once" -> delivery == 1 ? AcknowledgeType.RELEASE : AcknowledgeType.ACCEPT;
                        case "slow" ->
                            renews && renewed.add(job.key()) ? AcknowledgeType.RENEW : AcknowledgeType.ACCEPT;
                        case "never" -> AcknowledgeType.RELEASE;
                        case "bad" -> AcknowledgeType.REJECT;
                        default -> AcknowledgeType.ACCEPT;
                    };
                    consumer.acknowledge(job, verdict);
                    if (verdict == AcknowledgeType.ACCEPT) {
                        accepted.add(job);
                    }
                }
                consumer.commitSync(Duration.ofSeconds(5)).forEach((partition, failure) -> accepted.stream()
                        .filter(job -> failure.isEmpty() && job.partition() == partition.partition())
                        .forEach(job -> Agent.say("acked", job.key())));
            }
        } catch (RuntimeException error) {
            error.printStackTrace();
            Agent.say("error", error);
        }
    }
}
