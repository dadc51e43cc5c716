"""Where broker 0 listens inside a container. Broker N listens on each port plus N.

All are below the kernel's ephemeral range, so no outgoing connection can have taken one.
"""

KAFKA_FOR_HOST = 9092
GRPC_FOR_HOST = 9192
KAFKA_FOR_NETWORK = 19092
GRPC_FOR_NETWORK = 19192
SCHEMA_REGISTRY = 8081  # one for the cluster. It is Confluent's port, and the default outside a container too
