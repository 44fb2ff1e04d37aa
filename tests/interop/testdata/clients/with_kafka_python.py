"""Produces or consumes with kafka-python. README.md has the command line."""

import sys
from itertools import groupby, islice

from kafka import KafkaConsumer, KafkaProducer


def produce(address: str, topic: str) -> None:
    for codec, lines in groupby((line.split() for line in sys.stdin), key=lambda words: words[0]):
        producer = KafkaProducer(bootstrap_servers=address, compression_type=None if codec == "none" else codec)
        for sent in [producer.send(topic, key=key.encode(), value=value.encode()) for _, key, value in lines]:
            sent.get(timeout=60)
        producer.close()


def consume(address: str, topic: str, group: str, count: str) -> None:
    consumer = KafkaConsumer(topic, bootstrap_servers=address, group_id=group, auto_offset_reset="earliest")
    for record in islice(consumer, int(count)):
        print(record.key.decode(), record.value.decode())
    consumer.commit()
    consumer.close()


if __name__ == "__main__":
    if sys.argv[1] == "produce":
        produce(*sys.argv[2:])
    else:
        consume(*sys.argv[2:])
