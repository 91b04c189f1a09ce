// Writes a record every 5 ms with librdkafka at its defaults, and prints a line for each outcome:
// "ok", or "error" and the reason. It ends when its input does, once nothing is in flight.
#include <librdkafka/rdkafka.h>
#include <poll.h>
#include <stdio.h>
#include <time.h>

static void report(rd_kafka_resp_err_t error) {
    if (error)
        printf("error %s\n", rd_kafka_err2str(error));
    else
        puts("ok");
}

static void delivered(rd_kafka_t *client, const rd_kafka_message_t *message, void *opaque) {
    (void)client;
    (void)opaque;
    report(message->err);
}

static long long now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000LL + now.tv_nsec / 1000000;
}

int main(int argc, char **argv) {
    if (argc != 3) {
        fputs("usage: producer BROKERS TOPIC\n", stderr);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("version %s\n", rd_kafka_version_str());

    char problem[512];
    rd_kafka_conf_t *settings = rd_kafka_conf_new();
    rd_kafka_conf_set_dr_msg_cb(settings, delivered);
    rd_kafka_t *client = NULL;
    if (rd_kafka_conf_set(settings, "bootstrap.servers", argv[1], problem, sizeof problem) == RD_KAFKA_CONF_OK)
        client = rd_kafka_new(RD_KAFKA_PRODUCER, settings, problem, sizeof problem);
    if (!client) {
        fprintf(stderr, "%s\n", problem);
        return 1;
    }

    struct pollfd input = {.fd = 0, .events = POLLIN};
    while (poll(&input, 1, 0) == 0) {
        rd_kafka_resp_err_t error =
            rd_kafka_producev(client, RD_KAFKA_V_TOPIC(argv[2]), RD_KAFKA_V_VALUE("probe", 5), RD_KAFKA_V_END);
        if (error)
            report(error);
        for (long long due = now_ms() + 5, left = 5; left > 0; left = due - now_ms())
            rd_kafka_poll(client, (int)left);
    }
    rd_kafka_flush(client, -1);
    return 0;
}
