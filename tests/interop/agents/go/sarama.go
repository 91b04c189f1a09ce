package main

import (
	"context"
	"fmt"
	"log"
	"maps"
	"slices"

	"github.com/IBM/sarama"
)

type saramaLibrary struct {
	seeds     []string
	admin     sarama.ClusterAdmin
	producers map[string]sarama.SyncProducer
}

func openSarama(seeds []string) (library, error) {
	sarama.Logger = log.Default()
	admin, err := sarama.NewClusterAdmin(seeds, saramaConfig())
	return saramaLibrary{seeds, admin, map[string]sarama.SyncProducer{}}, err
}

func saramaConfig() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Return.Successes = true
	// The default, three tries 100 ms apart, is too short for a busy machine.
	config.Producer.Retry.Max = 300
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = commitInterval
	config.Consumer.Group.Heartbeat.Interval = heartbeatInterval
	return config
}

func (s saramaLibrary) produce(topic, codec string, keys []string) (err error) {
	if s.producers[codec] == nil {
		config := saramaConfig()
		if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
			return err
		}
		if s.producers[codec], err = sarama.NewSyncProducer(s.seeds, config); err != nil {
			return err
		}
	}
	var messages []*sarama.ProducerMessage
	for _, key := range keys {
		messages = append(messages, &sarama.ProducerMessage{
			Topic: topic, Key: sarama.StringEncoder(key), Value: sarama.StringEncoder(valueOf(key)),
			Headers: []sarama.RecordHeader{{Key: []byte("topic"), Value: []byte(topic)}},
		})
	}
	if err := s.producers[codec].SendMessages(messages); err != nil {
		return err
	}
	for _, message := range messages {
		fmt.Println("acked", message.Key, message.Partition, message.Offset)
	}
	return nil
}

func (s saramaLibrary) consume(ctx context.Context, member, group, topic, _ string) error {
	consumer, err := sarama.NewConsumerGroup(s.seeds, group, saramaConfig())
	if err != nil {
		return err
	}
	// Each call lasts for one generation, or until its coordinator is lost.
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{topic}, saramaMember{member, topic}); err != nil {
			log.Print(err)
		}
	}
	return consumer.Close()
}

type saramaMember struct{ name, topic string }

func (m saramaMember) Setup(session sarama.ConsumerGroupSession) error {
	sayPartitions("assigned", m.name, session.Claims()[m.topic])
	return nil
}

func (m saramaMember) Cleanup(session sarama.ConsumerGroupSession) error {
	sayPartitions("revoked", m.name, session.Claims()[m.topic])
	return nil
}

func (m saramaMember) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		sayRecord(m.name, message.Partition, message.Offset, message.Key, message.Value, message.Headers[0].Value)
		session.MarkMessage(message, "")
	}
	return nil
}

func (s saramaLibrary) createTopic(topic string, partitions int, setting, value string) error {
	return s.admin.CreateTopic(topic, &sarama.TopicDetail{
		NumPartitions: int32(partitions), ReplicationFactor: replicas, ConfigEntries: map[string]*string{setting: &value},
	}, false)
}

func (s saramaLibrary) countPartitions(topic string) (int, error) {
	topics, err := s.admin.DescribeTopics([]string{topic})
	if err != nil {
		return 0, err
	}
	return len(topics[0].Partitions), nil
}

func (s saramaLibrary) addPartitions(topic string, total int) error {
	return s.admin.CreatePartitions(topic, int32(total), nil, false)
}

func (s saramaLibrary) getSetting(topic, setting string) (string, error) {
	resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{setting}}
	entries, err := s.admin.DescribeConfig(resource)
	if err != nil {
		return "", err
	}
	return entries[0].Value, nil
}

func (s saramaLibrary) setSetting(topic, setting, value string) error {
	changes := map[string]sarama.IncrementalAlterConfigsEntry{
		setting: {Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &value},
	}
	return s.admin.IncrementalAlterConfig(sarama.TopicResource, topic, changes, false)
}

func (s saramaLibrary) deleteTopic(topic string) error { return s.admin.DeleteTopic(topic) }

func (s saramaLibrary) listGroups() ([]string, error) {
	groups, err := s.admin.ListConsumerGroups()
	return slices.Collect(maps.Keys(groups)), err
}

func (s saramaLibrary) describeGroup(group string) (string, int, error) {
	groups, err := s.admin.DescribeConsumerGroups([]string{group})
	if err != nil {
		return "", 0, err
	}
	return groups[0].State, len(groups[0].Members), nil
}

func (s saramaLibrary) sumOffsets(group string) (sum int64, err error) {
	offsets, err := s.admin.ListConsumerGroupOffsets(group, nil)
	if err != nil {
		return 0, err
	}
	for _, partitions := range offsets.Blocks {
		for _, block := range partitions {
			sum += block.Offset
		}
	}
	return sum, nil
}

func (s saramaLibrary) deleteGroup(group string) error { return s.admin.DeleteConsumerGroup(group) }
