"""A real, replicated Kafka cluster that installs with pip."""
