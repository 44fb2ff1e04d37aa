"""Produces or consumes with aiokafka. README.md has the command line."""

import asyncio
import sys
from itertools import groupby

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer


async def produce(address: str, topic: str) -> None:
    for codec, lines in groupby((line.split() for line in sys.stdin), key=lambda words: words[0]):
        compression = None if codec == "none" else codec
        async with AIOKafkaProducer(bootstrap_servers=address, compression_type=compression) as producer:
            sent = [await producer.send(topic, key=key.encode(), value=value.encode()) for _, key, value in lines]
            await asyncio.gather(*sent)


async def consume(address: str, topic: str, group: str, count: str) -> None:
    async with AIOKafkaConsumer(topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest") as c:
        for _ in range(int(count)):
            record = await c.getone()
            print(record.key.decode(), record.value.decode())
        await c.commit()


if __name__ == "__main__":
    asyncio.run(produce(*sys.argv[2:]) if sys.argv[1] == "produce" else consume(*sys.argv[2:]))
