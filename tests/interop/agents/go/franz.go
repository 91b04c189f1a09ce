package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl/scram"
)

var franzCodecs = map[string]kgo.CompressionCodec{
	"none": kgo.NoCompression(), "gzip": kgo.GzipCompression(), "snappy": kgo.SnappyCompression(),
	"lz4": kgo.Lz4Compression(), "zstd": kgo.ZstdCompression(),
}

var franzStrategies = map[string][]kgo.Opt{
	"eager":       {kgo.Balancers(kgo.RangeBalancer())},
	"cooperative": {kgo.Balancers(kgo.CooperativeStickyBalancer())},
	"broker":      {kgo.Balancers(kgo.StickyBalancer()), kgo.ServerSideBalancer()},
}

var background = context.Background()

type franz struct {
	seeds     []string
	admin     *kadm.Client
	producers map[string]*kgo.Client
}

func openFranz(seeds []string) (library, error) {
	f := franz{seeds: seeds, producers: map[string]*kgo.Client{}}
	client, err := f.client()
	f.admin = kadm.NewClient(client)
	return f, err
}

func (f franz) client(options ...kgo.Opt) (*kgo.Client, error) {
	logger := kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelInfo, nil))
	// A mechanism, a user and a password. The CA comes from SSL_CERT_FILE.
	if words := strings.Fields(os.Getenv("AGENT_SASL")); len(words) == 3 {
		user := scram.Auth{User: words[1], Pass: words[2]}
		mechanism := user.AsSha256Mechanism()
		if words[0] != mechanism.Name() {
			mechanism = user.AsSha512Mechanism()
		}
		options = append(options, kgo.DialTLS(), kgo.SASL(mechanism))
	}
	return kgo.NewClient(append(options, kgo.SeedBrokers(f.seeds...), logger)...)
}

func (f franz) produce(topic, codec string, keys []string) (err error) {
	if f.producers[codec] == nil {
		if f.producers[codec], err = f.client(kgo.ProducerBatchCompression(franzCodecs[codec])); err != nil {
			return err
		}
	}
	var records []*kgo.Record
	for _, key := range keys {
		headers := []kgo.RecordHeader{{Key: "topic", Value: []byte(topic)}}
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(valueOf(key)), Headers: headers})
	}
	if err := f.producers[codec].ProduceSync(background, records...).FirstErr(); err != nil {
		return err
	}
	for _, record := range records {
		fmt.Println("acked", string(record.Key), record.Partition, record.Offset)
	}
	return nil
}

func (f franz) consume(ctx context.Context, member, group, topic, strategy string) error {
	report := func(change string) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			sayPartitions(change, member, partitions[topic])
		}
	}
	client, err := f.client(append([]kgo.Opt{
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic),
		kgo.AutoCommitInterval(commitInterval), kgo.GreedyAutoCommit(), kgo.HeartbeatInterval(heartbeatInterval),
		kgo.OnPartitionsAssigned(report("assigned")), kgo.OnPartitionsRevoked(report("revoked")),
	}, franzStrategies[strategy]...)...)
	if err != nil {
		return err
	}
	defer client.Close()
	for {
		fetches := client.PollFetches(ctx)
		if ctx.Err() != nil {
			return nil
		}
		if err := fetches.Err(); err != nil {
			return err
		}
		for record := range fetches.RecordsAll() {
			sayRecord(member, record.Partition, record.Offset, record.Key, record.Value, record.Headers[0].Value)
		}
	}
}

func (f franz) createTopic(topic string, partitions int, setting, value string) error {
	_, err := f.admin.CreateTopic(background, int32(partitions), replicas, map[string]*string{setting: &value}, topic)
	return err
}

func (f franz) countPartitions(topic string) (int, error) {
	topics, err := f.admin.ListTopics(background, topic)
	return len(topics[topic].Partitions), cmp.Or(err, topics.Error())
}

func (f franz) addPartitions(topic string, total int) error {
	results, err := f.admin.UpdatePartitions(background, total, topic)
	return cmp.Or(err, results.Error())
}

func (f franz) getSetting(topic, setting string) (string, error) {
	described, err := f.admin.DescribeTopicConfigs(background, topic)
	if err != nil {
		return "", err
	}
	for _, config := range described[0].Configs {
		if config.Key == setting {
			return config.MaybeValue(), nil
		}
	}
	return "", cmp.Or(described[0].Err, errors.New("there is no such setting"))
}

func (f franz) setSetting(topic, setting, value string) error {
	results, err := f.admin.AlterTopicConfigs(background, []kadm.AlterConfig{{Name: setting, Value: &value}}, topic)
	if err != nil {
		return err
	}
	return results[0].Err
}

func (f franz) deleteTopic(topic string) error {
	_, err := f.admin.DeleteTopic(background, topic)
	return err
}

func (f franz) listGroups() ([]string, error) {
	groups, err := f.admin.ListGroups(background)
	return groups.Groups(), err
}

func (f franz) describeGroup(group string) (string, int, error) {
	groups, err := f.admin.DescribeGroups(background, group)
	return groups[group].State, len(groups[group].Members), cmp.Or(err, groups.Error())
}

func (f franz) sumOffsets(group string) (sum int64, err error) {
	offsets, err := f.admin.FetchOffsets(background, group)
	offsets.Each(func(offset kadm.OffsetResponse) { sum += offset.At })
	return sum, cmp.Or(err, offsets.Error())
}

func (f franz) deleteGroup(group string) error {
	_, err := f.admin.DeleteGroup(background, group)
	return err
}
