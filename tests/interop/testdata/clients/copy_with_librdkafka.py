"""Copies a topic in transactions with librdkafka. README.md has the command line."""

import sys

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer


def start_producer(address: str, transactional_id: str) -> Producer:
    producer = Producer({"bootstrap.servers": address, "transactional.id": transactional_id})
    producer.init_transactions()
    return producer


def copy(address: str, source: str, target: str, group: str, count: str) -> None:
    consumer = Consumer(
        {"bootstrap.servers": address, "group.id": group, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    )
    consumer.subscribe([source])
    producer = start_producer(address, group)
    left = int(count)
    while left > 0:
        if not (records := consumer.consume(min(left, 10), timeout=1)):
            continue
        for end in (producer.abort_transaction, producer.commit_transaction):
            producer.begin_transaction()
            for record in records:
                producer.produce(target, record.value())
            positions = consumer.position(consumer.assignment())
            producer.send_offsets_to_transaction(positions, consumer.consumer_group_metadata())
            producer.flush()
            end()
        left -= len(records)
    consumer.close()

    producer.begin_transaction()
    producer.produce(target, b"zombie")
    producer.flush()
    start_producer(address, group)
    try:
        producer.commit_transaction()
    except KafkaException as refusal:
        if refusal.args[0].code() != KafkaError._FENCED:
            raise
        print("fenced")


if __name__ == "__main__":
    copy(*sys.argv[1:])
