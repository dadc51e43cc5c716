// Uses a schema registry through KafkaJS's client for it, and prints what it saw as JSON.
//
// Usage: kafka_js_registry.cjs URL SUBJECT HEX, where HEX is an order that somebody else has framed.
const { SchemaRegistry, SchemaType } = require("@kafkajs/confluent-schema-registry");

const [host, subject, framed] = process.argv.slice(2);
const record = (name, fields) => JSON.stringify({ type: "record", name, namespace: "shop", fields });
const object = ($id, properties) => JSON.stringify({ $id, type: "object", properties });

// By type: the reference's name, the schema that it names, and the schema that refers to it.
const SCHEMAS = {
  [SchemaType.AVRO]: [
    "shop.Money",
    record("Money", [{ name: "cents", type: "int" }]),
    record("Order", [{ name: "total", type: "shop.Money" }]),
  ],
  [SchemaType.JSON]: [
    "money.json",
    object("https://shop.example/money.json", { cents: { type: "integer" } }),
    object("https://shop.example/order.json", { total: { $ref: "money.json" } }),
  ],
  [SchemaType.PROTOBUF]: [
    "money.proto",
    'syntax = "proto3"; package shop; message Money { int32 cents = 1; }',
    'syntax = "proto3"; package shop; import "money.proto"; message Order { Money total = 1; }',
  ],
};

async function main() {
  const registry = new SchemaRegistry({ host });
  const written = [];
  const reread = [];
  for (const [type, [name, money, order]] of Object.entries(SCHEMAS)) {
    const part = `${subject}-${type}-money`;
    await registry.register({ type, schema: money }, { subject: part });
    const references = [{ name, subject: part, version: 1 }];
    const { id } = await registry.register({ type, schema: order, references }, { subject: `${subject}-${type}` });
    written.push(await registry.encode(id, { total: { cents: 950 } }));
    reread.push(await new SchemaRegistry({ host }).decode(written.at(-1))); // which must fetch the schema
  }
  const renamed = { type: SchemaType.AVRO, schema: record("Sale", []) };
  const refusal = await registry.register(renamed, { subject: `${subject}-AVRO` }).catch((error) => error.status);
  const read = await registry.decode(Buffer.from(framed, "hex"));
  console.log(JSON.stringify({ read, reread, refusal, written: written.map((each) => each.toString("hex")) }));
}

main();
