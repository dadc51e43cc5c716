"""Real Apache Kafka, for the tests and benchmarks that compare kafkalite with it."""

from tests.apache.cluster import ApacheKafka
from tests.apache.jars import KAFKA_VERSION, LOGGING, classpath, java_command, require_maven, run_tool

__all__ = [
    "KAFKA_VERSION",
    "LOGGING",
    "ApacheKafka",
    "classpath",
    "java_command",
    "require_maven",
    "run_tool",
]
