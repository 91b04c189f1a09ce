import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.common.config.ConfigResource;

/** The calls of the 2.x client that 4.x has dropped. */
final class Release {
    static TopicDescription describe(AdminClient admin, String topic) throws Exception {
        return admin.describeTopics(List.of(topic)).all().get().get(topic);
    }

    static void set(AdminClient admin, ConfigResource resource, ConfigEntry entry) throws Exception {
        admin.alterConfigs(Map.of(resource, new Config(List.of(entry)))).all().get();
    }
}
