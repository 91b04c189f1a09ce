import static java.lang.Integer.parseInt;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.*;
import java.util.concurrent.Future;
import java.util.stream.Collectors;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringSerializer;

/** The agent for the Java client. It is compiled once with each release. */
public final class Agent {
    private static final PrintStream LINES = System.out;

    private final String bootstrap;
    private final Map<String, Producer<String, String>> producers = new HashMap<>();
    private final Map<String, Member> members = new HashMap<>();
    private AdminClient admin;

    private Agent(String bootstrap) {
        this.bootstrap = bootstrap;
    }

    public static void main(String[] arguments) throws Exception {
        // The client's log goes to stdout.
        System.setOut(System.err);
        var agent = new Agent(arguments[0]);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null; ) {
            try {
                say("done", words(agent.obey(line.split(" "))));
            } catch (Exception error) {
                error.printStackTrace();
                say("failed", error);
            }
        }
        System.exit(0);
    }

    static void say(Object... words) {
        LINES.println(words(List.of(words)));
    }

    static String words(List<?> words) {
        return words.stream().map(String::valueOf).collect(Collectors.joining(" "));
    }

    private List<?> obey(String[] line) throws Exception {
        switch (line[0]) {
            case "produce" -> produce(line[1], line[2], parseInt(line[3]), parseInt(line[4]));
            case "join" -> members.put(line[1], new Member(bootstrap, line[1], line[2], line[3], line[4]));
            case "leave" -> members.remove(line[1]).leave();
            default -> {
                return administer(line);
            }
        }
        return List.of();
    }

    private void produce(String topic, String codec, int first, int count) throws Exception {
        var producer = producers.computeIfAbsent(codec, unused -> new KafkaProducer<>(
                Map.of("bootstrap.servers", bootstrap, "enable.idempotence", true, "compression.type", codec),
                new StringSerializer(), new StringSerializer()));
        var sent = new LinkedHashMap<String, Future<RecordMetadata>>();
        for (int number = first; number < first + count; number++) {
            var key = Integer.toString(number);
            var record = new ProducerRecord<>(topic, key, key.repeat(40));
            record.headers().add("topic", topic.getBytes());
            sent.put(key, producer.send(record));
        }
        for (var each : sent.entrySet()) {
            var place = each.getValue().get();
            say("acked", each.getKey(), place.partition(), place.offset());
        }
    }

    // The newer calls for groups are not in 2.x.
    @SuppressWarnings({"deprecation", "removal"})
    private List<?> administer(String[] line) throws Exception {
        if (admin == null) {
            admin = AdminClient.create(Map.of("bootstrap.servers", bootstrap));
        }
        var name = line.length > 1 ? line[1] : "";
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, name);
        switch (line[0]) {
            case "create-topic" -> {
                var topic = new NewTopic(name, parseInt(line[2]), (short) 3).configs(Map.of(line[3], line[4]));
                admin.createTopics(List.of(topic)).all().get();
            }
            case "count-partitions" -> {
                return List.of(Release.describe(admin, name).partitions().size());
            }
            case "add-partitions" ->
                admin.createPartitions(Map.of(name, NewPartitions.increaseTo(parseInt(line[2])))).all().get();
            case "get-setting" -> {
                return List.of(admin.describeConfigs(List.of(resource)).all().get().get(resource).get(line[2]).value());
            }
            case "set-setting" -> Release.set(admin, resource, new ConfigEntry(line[2], line[3]));
            case "delete-topic" -> admin.deleteTopics(List.of(name)).all().get();
            case "list-groups" -> {
                return admin.listConsumerGroups().all().get().stream().map(group -> group.groupId()).toList();
            }
            case "describe-group" -> {
                var group = admin.describeConsumerGroups(List.of(name)).all().get().get(name);
                return List.of(group.state().toString().toLowerCase(Locale.ROOT), group.members().size());
            }
            case "sum-offsets" -> {
                var offsets = admin.listConsumerGroupOffsets(name).partitionsToOffsetAndMetadata().get();
                return List.of(offsets.values().stream().mapToLong(each -> each.offset()).sum());
            }
            case "delete-group" -> admin.deleteConsumerGroups(List.of(name)).all().get();
            default -> throw new IllegalArgumentException("there is no command " + line[0]);
        }
        return List.of();
    }
}
