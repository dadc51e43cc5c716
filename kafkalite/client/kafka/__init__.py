"""The transport over Kafka's own protocol, by which the consumer and the admin client read any Kafka."""
