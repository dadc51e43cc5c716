"""TLS and SASL for a Kafka listener. A broker without them never imports this."""
