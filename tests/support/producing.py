from kafkalite import Consumer


def stored(cluster, topic):
    """Every committed record of a topic, by partition and then by offset."""
    with Consumer(cluster.grpc_servers) as consumer:
        partitions = [(topic, partition) for partition in range(len(consumer.partitions_for(topic)))]
        consumer.assign(partitions)
        count, records = sum(consumer.end_offsets().values()), []
        while len(records) < count:
            records += consumer.poll(timeout=1)
    return sorted(records, key=lambda record: (record.partition, record.offset))


def values(cluster, topic):
    return [record.value for record in stored(cluster, topic)]


def numbered(count, size=1):
    return [b"%0*d" % (size, number) for number in range(count)]
