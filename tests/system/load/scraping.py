"""A broker's metrics, as Prometheus gets them."""

import urllib.request

from prometheus_client.parser import text_string_to_metric_families


def scrape(broker):
    with urllib.request.urlopen(broker.metrics_url, timeout=60) as reply:
        return reply.read()


def families(broker):
    return list(text_string_to_metric_families(scrape(broker).decode()))


def values(brokers, name, **labels):
    return [
        sample.value
        for broker in brokers
        for family in families(broker)
        for sample in family.samples
        if sample.name == f"kafkalite_{name}" and labels.items() <= sample.labels.items()
    ]
