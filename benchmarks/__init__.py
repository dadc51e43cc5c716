"""kafkalite beside Apache Kafka, on one machine: `python -m benchmarks --help`."""
