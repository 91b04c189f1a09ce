import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/** One member of a group, on a thread of its own. */
final class Member implements ConsumerRebalanceListener {
    private final String name;
    private final Thread thread;
    private volatile boolean leaving;

    Member(String bootstrap, String name, String group, String topic, String strategy) {
        this.name = name;
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", bootstrap,
                "group.id", group,
                "auto.offset.reset", "earliest",
                "auto.commit.interval.ms", 200));
        if (strategy.equals("broker")) {
            settings.put("group.protocol", "consumer");
        } else {
            var assignor = strategy.equals("eager") ? "RangeAssignor" : "CooperativeStickyAssignor";
            settings.put("group.protocol", "classic");
            settings.put("partition.assignment.strategy", "org.apache.kafka.clients.consumer." + assignor);
            settings.put("heartbeat.interval.ms", 300);
        }
        thread = new Thread(() -> consume(settings, topic));
        thread.start();
    }

    void leave() throws InterruptedException {
        leaving = true;
        thread.join();
    }

    private void consume(Map<String, Object> settings, String topic) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic), this);
            while (!leaving) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    var header = new String(record.headers().lastHeader("topic").value());
                    Agent.say("record", name, record.partition(), record.offset(), record.key(), record.value(), header);
                }
            }
        } catch (RuntimeException error) {
            error.printStackTrace();
            Agent.say("error", name, error);
        }
    }

    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
        report("assigned", partitions);
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
        report("revoked", partitions);
    }

    private void report(String change, Collection<TopicPartition> partitions) {
        Agent.say(change, name, Agent.words(partitions.stream().map(TopicPartition::partition).toList()));
    }
}
