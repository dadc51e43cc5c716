// What the Node drivers share: a JSON request on each line of input, and a JSON answer on each line of output.

const { createInterface } = require("node:readline");
const { inspect } = require("node:util");

module.exports = async function serve(calls) {
  for await (const line of createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    try {
      console.log(JSON.stringify({ result: await calls[request.call](request) }));
    } catch (error) {
      console.log(JSON.stringify({ error: inspect(error, { depth: 4 }) }));
    }
  }
  process.exit(0);
};
