// Drives KafkaJS.

const { setTimeout: sleep } = require("node:timers/promises");
const { CompressionTypes, ConfigResourceTypes, Kafka, logLevel, Partitioners } = require("kafkajs");
const serve = require("./serve.cjs");

const CODECS = { none: CompressionTypes.None, gzip: CompressionTypes.GZIP };
const logCreator = () => ({ log }) => console.error(JSON.stringify(log));
const kafka = (servers) => new Kafka({ brokers: servers.split(","), logLevel: logLevel.WARN, logCreator });
const text = (bytes) => bytes && bytes.toString();

let producer, compression, consumer, delivered, admin;

const calls = {
  async open_producer({ servers, codec, durable }) {
    // The default of five retries can end before a new leader is elected.
    const retry = durable ? { retries: 100, maxRetryTime: 1000 } : {};
    producer = kafka(servers).producer({ createPartitioner: Partitioners.DefaultPartitioner, retry });
    compression = CODECS[codec];
    await producer.connect();
  },
  async send({ topic, partition, pairs, headers }) {
    const messages = pairs.map(([key, value]) => ({ key, value, partition, headers }));
    const [{ baseOffset }] = await producer.send({ topic, messages, compression });
    return Number(baseOffset) + messages.length - 1;
  },
  close_producer: () => producer.disconnect(),

  async open_consumer({ servers, group, topic }) {
    // The defaults work, but slowly. disconnect() waits for the fetch in flight, and a consumer that loses its
    // coordinator uses up its retries, restarts as a new member and waits for its old session to expire.
    const waits = { maxWaitTimeInMs: 500, sessionTimeout: 10000, retry: { maxRetryTime: 1000 } };
    consumer = kafka(servers).consumer({ groupId: group, ...waits });
    delivered = [];
    await consumer.connect();
    await consumer.subscribe({ topics: [topic], fromBeginning: true });
    await consumer.run({
      async eachMessage({ partition, message: { offset, key, value, headers } }) {
        const texts = Object.entries(headers).map(([name, bytes]) => [name, text(bytes)]);
        delivered.push([partition, Number(offset), text(key), text(value), Object.fromEntries(texts)]);
      },
    });
  },
  poll: () => sleep(50).then(() => delivered.splice(0)),
  commit() {}, // KafkaJS commits after each batch
  close_consumer: () => consumer.disconnect(),

  open_admin: ({ servers }) => (admin = kafka(servers).admin()).connect(),
  create_topic: ({ topic, partitions }) =>
    admin.createTopics({ topics: [{ topic, numPartitions: partitions, replicationFactor: 3 }] }),
  add_partitions: ({ topic, partitions }) => admin.createPartitions({ topicPartitions: [{ topic, count: partitions }] }),
  async replicas({ topic }) {
    const [{ partitions }] = (await admin.fetchTopicMetadata({ topics: [topic] })).topics;
    return partitions.sort((a, b) => a.partitionId - b.partitionId).map((each) => each.replicas);
  },
  set_config: ({ topic, name, value }) =>
    admin.alterConfigs({
      resources: [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries: [{ name, value }] }],
    }),
  async config({ topic, name }) {
    const resources = [{ type: ConfigResourceTypes.TOPIC, name: topic, configNames: [name] }];
    return (await admin.describeConfigs({ resources })).resources[0].configEntries[0].configValue;
  },
  delete_topic: ({ topic }) => admin.deleteTopics({ topics: [topic] }),
  groups: async () => (await admin.listGroups()).groups.map((each) => each.groupId),
  member_count: async ({ group }) => (await admin.describeGroups([group])).groups[0].members.length,
  async committed({ group, topic, partition }) {
    const [{ partitions }] = await admin.fetchOffsets({ groupId: group, topics: [topic] });
    return Number(partitions.find((each) => each.partition === partition).offset);
  },
  delete_group: ({ group }) => admin.deleteGroups([group]),
  close_admin: () => admin.disconnect(),
};

serve(calls);
