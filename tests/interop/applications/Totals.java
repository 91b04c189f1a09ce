import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.KTable;
import org.apache.kafka.streams.kstream.Materialized;

/**
 * Joins each order to its customer's region, and writes each region's total after every order.
 * The arguments are the brokers, a name that the topics begin with, and a folder for the state.
 */
public class Totals {
    public static void main(String[] arguments) {
        String name = arguments[1];
        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> regions = builder.table(name + "-customers");
        builder.<String, String>stream(name + "-orders")
                .join(regions, (amount, region) -> region + " " + amount)
                .groupBy((customer, order) -> order.split(" ")[0])
                .aggregate(() -> "0 0", (region, order, total) -> add(total, order), Materialized.as("totals"))
                .toStream()
                .to(name + "-totals");

        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", name);
        settings.put("state.dir", arguments[2]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        // Every update is written, so that one which is lost or repeated shows.
        settings.put("statestore.cache.max.bytes", 0);
        // A restart does not wait for the last run's session to end.
        settings.put("main.consumer.group.instance.id", "only");
        new KafkaStreams(builder.build(), settings).start();
    }

    /** A total is a count and a sum. */
    private static String add(String total, String order) {
        String[] sums = total.split(" ");
        long amount = Long.parseLong(order.split(" ")[1]);
        return (Long.parseLong(sums[0]) + 1) + " " + (Long.parseLong(sums[1]) + amount);
    }
}
