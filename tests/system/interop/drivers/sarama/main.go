// Drives sarama: a JSON request on each line of input, and a JSON answer on each line of output.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/IBM/sarama"
)

type request struct {
	Call, Servers, Codec, Topic, Group, Name, Value string
	Partition, Partitions                           int32
	Durable                                         bool
	Pairs                                           [][2]*string
	Headers                                         map[string]string
}

var (
	producer sarama.SyncProducer
	consumer *member
	admin    sarama.ClusterAdmin
)

func main() {
	sarama.Logger = log.New(os.Stderr, "", log.Lmicroseconds)
	requests, answers := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var r request
		if requests.Decode(&r) != nil {
			return
		}
		check(answers.Encode(answer(r)))
	}
}

func answer(r request) (reply map[string]any) {
	defer func() {
		if failure := recover(); failure != nil {
			reply = map[string]any{"error": fmt.Sprint(failure)}
		}
	}()
	return map[string]any{"result": run(r)}
}

func run(r request) any {
	switch r.Call {
	case "open_producer":
		producer = must(sarama.NewSyncProducer(strings.Split(r.Servers, ","), producerConfig(r)))
	case "send":
		return send(r)
	case "close_producer":
		check(producer.Close())
	case "open_consumer":
		consumer = join(r)
	case "poll":
		return consumer.poll()
	case "commit":
		consumer.commit()
	case "close_consumer":
		check(consumer.group.Close())
	case "open_admin":
		admin = must(sarama.NewClusterAdmin(strings.Split(r.Servers, ","), sarama.NewConfig()))
	case "close_admin":
		check(admin.Close())
	default:
		return administer(r)
	}
	return nil
}

func producerConfig(r request) *sarama.Config {
	config := sarama.NewConfig()
	check(config.Producer.Compression.UnmarshalText([]byte(r.Codec)))
	config.Producer.Return.Successes = true
	config.Producer.Partitioner = sarama.NewManualPartitioner
	if r.Durable { // by default sarama waits for the leader alone, and gives up after three retries 100 ms apart
		config.Producer.RequiredAcks = sarama.WaitForAll
		config.Producer.Retry.Max = 600
	}
	return config
}

func send(r request) int64 {
	var messages []*sarama.ProducerMessage
	for _, pair := range r.Pairs {
		message := &sarama.ProducerMessage{
			Topic: r.Topic, Partition: r.Partition, Key: encoder(pair[0]), Value: encoder(pair[1]),
		}
		for name, value := range r.Headers {
			message.Headers = append(message.Headers, sarama.RecordHeader{Key: []byte(name), Value: []byte(value)})
		}
		messages = append(messages, message)
	}
	var failures sarama.ProducerErrors
	if errors.As(producer.SendMessages(messages), &failures) {
		panic(failures[0])
	}
	return messages[len(messages)-1].Offset
}

// A member keeps what its claims deliver until it is polled.
type member struct {
	sync.Mutex
	group   sarama.ConsumerGroup
	session sarama.ConsumerGroupSession
	records [][]any
}

func join(r request) *member {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	m := &member{group: must(sarama.NewConsumerGroup(strings.Split(r.Servers, ","), r.Group, config))}
	go func() {
		for {
			err := m.group.Consume(context.Background(), []string{r.Topic}, m)
			if errors.Is(err, sarama.ErrClosedConsumerGroup) {
				return
			} else if err != nil {
				log.Print(err)
			}
		}
	}()
	return m
}

func (m *member) Setup(session sarama.ConsumerGroupSession) error {
	m.Lock()
	defer m.Unlock()
	m.session = session
	return nil
}

func (m *member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for each := range claim.Messages() {
		headers := map[string]string{}
		for _, header := range each.Headers {
			headers[string(header.Key)] = string(header.Value)
		}
		m.Lock()
		m.records = append(m.records, []any{each.Partition, each.Offset, text(each.Key), text(each.Value), headers})
		session.MarkMessage(each, "")
		m.Unlock()
	}
	return nil
}

func (m *member) poll() [][]any {
	time.Sleep(50 * time.Millisecond)
	m.Lock()
	defer m.Unlock()
	records := append([][]any{}, m.records...)
	m.records = nil
	return records
}

func (m *member) commit() {
	m.Lock()
	defer m.Unlock()
	m.session.Commit()
}

func administer(r request) any {
	switch r.Call {
	case "create_topic":
		check(admin.CreateTopic(r.Topic, &sarama.TopicDetail{NumPartitions: r.Partitions, ReplicationFactor: 3}, false))
	case "add_partitions":
		check(admin.CreatePartitions(r.Topic, r.Partitions, nil, false))
	case "replicas":
		partitions := must(admin.DescribeTopics([]string{r.Topic}))[0].Partitions
		replicas := make([][]int32, len(partitions))
		for _, each := range partitions {
			replicas[each.ID] = each.Replicas
		}
		return replicas
	case "set_config":
		entry := sarama.IncrementalAlterConfigsEntry{Operation: sarama.IncrementalAlterConfigsOperationSet, Value: &r.Value}
		entries := map[string]sarama.IncrementalAlterConfigsEntry{r.Name: entry}
		check(admin.IncrementalAlterConfig(sarama.TopicResource, r.Topic, entries, false))
	case "config":
		resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: r.Topic, ConfigNames: []string{r.Name}}
		return must(admin.DescribeConfig(resource))[0].Value
	case "delete_topic":
		check(admin.DeleteTopic(r.Topic))
	case "groups":
		groups := []string{}
		for name := range must(admin.ListConsumerGroups()) {
			groups = append(groups, name)
		}
		return groups
	case "member_count":
		return len(must(admin.DescribeConsumerGroups([]string{r.Group}))[0].Members)
	case "committed":
		return must(admin.ListConsumerGroupOffsets(r.Group, nil)).GetBlock(r.Topic, r.Partition).Offset
	case "delete_group":
		check(admin.DeleteConsumerGroup(r.Group))
	default:
		panic("No such call: " + r.Call)
	}
	return nil
}

func encoder(text *string) sarama.Encoder {
	if text == nil {
		return nil
	}
	return sarama.StringEncoder(*text)
}

func text(bytes []byte) any {
	if bytes == nil {
		return nil
	}
	return string(bytes)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
