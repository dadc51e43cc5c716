// Drives @platformatic/kafka.

const { setTimeout: sleep } = require("node:timers/promises");
const serve = require("./serve.cjs");

const TOPIC = 2, SET = 0;
const bytes = (text) => (text === null ? undefined : Buffer.from(text));
const text = (bytes) => bytes?.toString() ?? null;
// The default of three retries can end before a new leader is elected.
const connecting = (servers) => ({ clientId: "platformatic", bootstrapBrokers: servers.split(","), retries: 100, retryDelay: 200 });

let kafka, producer, transaction, consumer, stream, delivered, failure, admin;

const calls = {
  open_producer({ servers, codec, durable, transactional_id: transactionalId }) {
    const options = { compression: codec, idempotent: durable, ...(transactionalId && { transactionalId }) };
    producer = new kafka.Producer({ ...connecting(servers), ...options });
  },
  async send({ topic, partition, pairs, headers }) {
    const encoded = new Map(Object.entries(headers).map((pair) => pair.map(bytes)));
    const messages = pairs.map(([key, value]) => ({ topic, partition, key: bytes(key), value: bytes(value), headers: encoded }));
    const { offsets } = await (transaction ?? producer).send({ messages });
    return Number(offsets[0].offset) + messages.length - 1;
  },
  async begin_transaction() {
    transaction = await producer.beginTransaction();
  },
  async end_transaction({ commit }) {
    await (commit ? transaction.commit() : transaction.abort());
    transaction = undefined;
  },
  close_producer: () => producer.close(),

  async open_consumer({ servers, group, topic }) {
    consumer = new kafka.Consumer({ ...connecting(servers), groupId: group, maxWaitTime: 500 });
    [delivered, failure] = [[], undefined];
    stream = await consumer.consume({ topics: [topic], mode: "committed", fallbackMode: "earliest", autocommit: 100 });
    stream.on("error", (error) => (failure = error));
    stream.on("data", ({ partition, offset, key, value, headers }) => {
      const texts = [...headers].map((pair) => pair.map(text));
      delivered.push([partition, Number(offset), text(key), text(value), Object.fromEntries(texts)]);
    });
  },
  async poll() {
    await sleep(50);
    if (failure) throw failure;
    return delivered.splice(0);
  },
  commit() {}, // it commits by itself
  close_consumer: () => consumer.close(true),

  open_admin: ({ servers }) => void (admin = new kafka.Admin(connecting(servers))),
  create_topic: async ({ topic, partitions }) => void (await admin.createTopics({ topics: [topic], partitions, replicas: 3 })),
  add_partitions: ({ topic, partitions }) =>
    admin.createPartitions({ topics: [{ name: topic, count: partitions, assignments: null }] }),
  async replicas({ topic }) {
    return (await admin.metadata({ topics: [topic] })).topics.get(topic).partitions.map((each) => each.replicas);
  },
  set_config: ({ topic, name, value }) =>
    admin.incrementalAlterConfigs({
      resources: [{ resourceType: TOPIC, resourceName: topic, configs: [{ name, value, configOperation: SET }] }],
    }),
  async config({ topic, name }) {
    const resources = [{ resourceType: TOPIC, resourceName: topic, configurationKeys: [name] }];
    return (await admin.describeConfigs({ resources }))[0].configs[0].value;
  },
  delete_topic: ({ topic }) => admin.deleteTopics({ topics: [topic] }),
  groups: async () => [...(await admin.listGroups()).keys()],
  member_count: async ({ group }) => (await admin.describeGroups({ groups: [group] })).get(group).members.size,
  async committed({ group, topic, partition }) {
    const groups = [{ groupId: group, topics: [{ name: topic, partitionIndexes: [partition] }] }];
    return Number((await admin.listConsumerGroupOffsets({ groups }))[0].topics[0].partitions[0].committedOffset);
  },
  delete_group: ({ group }) => admin.deleteGroups({ groups: [group] }),
  close_admin: () => admin.close(),
};

// It is an ES module, and only `require` looks in NODE_PATH.
import(require.resolve("@platformatic/kafka")).then((loaded) => {
  kafka = loaded;
  serve(calls);
});
