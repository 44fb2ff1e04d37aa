"""Copies a topic in transactions with aiokafka. README.md has the command line."""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from aiokafka.errors import ProducerFenced


async def copy(address: str, source: str, target: str, group: str, count: str) -> None:
    consumer = AIOKafkaConsumer(
        source,
        bootstrap_servers=address,
        group_id=group,
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )
    async with consumer, AIOKafkaProducer(bootstrap_servers=address, transactional_id=group) as producer:
        left = int(count)
        while left > 0:
            for partition, records in (await consumer.getmany(timeout_ms=1000, max_records=10)).items():
                for end in (producer.abort_transaction, producer.commit_transaction):
                    await producer.begin_transaction()
                    await asyncio.gather(*[await producer.send(target, record.value) for record in records])
                    await producer.send_offsets_to_transaction({partition: records[-1].offset + 1}, group)
                    await end()
                left -= len(records)

        await producer.begin_transaction()
        await producer.send_and_wait(target, b"zombie")
        async with AIOKafkaProducer(bootstrap_servers=address, transactional_id=group):
            try:
                await producer.commit_transaction()
            except ProducerFenced:
                print("fenced")


if __name__ == "__main__":
    asyncio.run(copy(*sys.argv[1:]))
