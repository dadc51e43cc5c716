// Publishes orders with retries that cannot duplicate, and then works through them in a group.
// Usage: npm install && node orders.cjs HOST:PORT[,HOST:PORT...] TOPIC
const path = require("node:path");
const { setTimeout: sleep } = require("node:timers/promises");
const { promisify } = require("node:util");
const grpc = require("@grpc/grpc-js");
const loader = require("@grpc/proto-loader");

const files = ["kafkalite_api/v1/records.proto", "kafkalite_api/v1/topics.proto"];
const options = { includeDirs: [path.join(__dirname, "../../../protos")], longs: Number };
const api = grpc.loadPackageDefinition(loader.loadSync(files, options)).kafkalite.api.v1;

const [servers, topic] = process.argv.slice(2);
const brokers = servers.split(",").map((address) => ({
  records: new api.Records(address, grpc.credentials.createInsecure()),
  topics: new api.Topics(address, grpc.credentials.createInsecure()),
}));
const ORDERS = 3;
let current = 0;

// Makes a unary call, and moves on to the next broker while one is unavailable.
async function call(service, method, request) {
  const deadline = Date.now() + 60_000;
  for (;;) {
    const stub = brokers[current][service];
    try {
      return await promisify(stub[method]).call(stub, request, { deadline });
    } catch (error) {
      if (error.code !== grpc.status.UNAVAILABLE) throw error;
      current = (current + 1) % brokers.length;
      await sleep(100);
    }
  }
}

async function publish() {
  const { token } = await call("records", "createToken", { topic });
  for (let sequence = 1; sequence <= ORDERS; sequence++) {
    const records = [{ key: Buffer.from(`order-${sequence}`), value: Buffer.from("paid") }];
    const { offsets } = await call("records", "publish", { topic, records, token, sequence });
    console.log(`published order-${sequence} at ${offsets[0]}`);
  }
}

async function subscribe() {
  const stream = brokers[current].records.subscribe();
  stream.write({ start: { groupId: `${topic}-billing`, topics: [topic], maxUnacknowledged: 100 } });
  let left = ORDERS;
  for await (const { delivery } of stream) {
    for (const { key, value, offset = 0 } of left > 0 && delivery ? delivery.records : []) {
      console.log(`received ${key} ${value}`);
      stream.write({ ack: { topic, partition: delivery.partition, offsets: [offset] } });
      left--;
    }
    // The stream ends without an error once the acknowledgements are committed.
    if (left <= 0) stream.end();
  }
}

async function main() {
  await call("topics", "createTopic", { name: topic, partitions: 1 });
  await publish();
  await subscribe();
}

main().catch((error) => {
  console.error(error.message);
  process.exitCode = 1;
});
