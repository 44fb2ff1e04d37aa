// Produces or consumes with KafkaJS. README.md has the command line.
import { text } from "node:stream/consumers";
import kafkajs from "kafkajs";

const [action, address, topic, groupId, count] = process.argv.slice(2);
const kafka = new kafkajs.Kafka({ brokers: [address], logLevel: kafkajs.logLevel.NOTHING });

/** @returns {Promise<void>} */
async function produce() {
  const lines = (await text(process.stdin)).trim().split("\n").map((line) => line.split(" "));
  const producer = kafka.producer();
  await producer.connect();
  for (const codec of new Set(lines.map(([codec]) => codec))) {
    await producer.send({
      topic,
      compression: codec === "gzip" ? kafkajs.CompressionTypes.GZIP : kafkajs.CompressionTypes.None,
      messages: lines.filter((words) => words[0] === codec).map(([, key, value]) => ({ key, value })),
    });
  }
  await producer.disconnect();
}

/** @returns {Promise<void>} */
async function consume() {
  const consumer = kafka.consumer({ groupId });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  let unread = Number(count);
  await new Promise((resolve, reject) => {
    consumer.on(consumer.events.CRASH, ({ payload }) => payload.restart || reject(payload.error));
    /** @type {import("kafkajs").EachMessageHandler} */
    const eachMessage = async ({ message }) => {
      console.log(`${message.key} ${message.value}`);
      if (--unread === 0) resolve(undefined);
    };
    consumer.run({ eachMessage }).catch(reject);
  });
  await consumer.disconnect();
}

await (action === "produce" ? produce() : consume());
