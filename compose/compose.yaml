# ZooKeeper, three brokers, a schema registry and a Spark ingest job. See docs/deployment.md.
#
#   docker compose -f compose/compose.yaml up --build --wait
#   docker compose -f compose/compose.yaml run --rm --build ingest
#
# Nothing here authenticates, so ports are published on loopback only. Paths are relative to /data.
name: kafkalite

x-image: &image
  build: &build
    context: ..
    dockerfile: compose/Dockerfile
    args: &arguments
      BASE_IMAGE: ${KAFKALITE_BASE_IMAGE:-python:3.11-slim-bookworm}
  init: true

x-broker: &broker
  <<: *image
  stop_grace_period: 60s # to hand its leaderships over
  restart: unless-stopped
  depends_on:
    zookeeper:
      condition: service_healthy

services:
  zookeeper:
    <<: *image
    command: [container, zookeeper, --host=0.0.0.0, --data-dir=zookeeper]
    restart: unless-stopped
    healthcheck:
      # A ZooKeeper that is still starting can take a connection and neither answer nor close it.
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/2181 && echo srvr >&3 && timeout 2 grep Mode <&3"]
    volumes: ["zookeeper:/data"]

  # PLAINTEXT and GRPC are for other containers; HOST and GRPC_HOST are for the published ports.
  broker-0:
    <<: *broker
    command:
      - serve
      - --set=broker.id=0
      - --set=cluster.size=3
      - --set=log.dirs=broker
      - --set=zookeeper.connect=zookeeper:2181/kafkalite
      - --set=allow.unauthenticated.network=true
      - --set=listener.security.protocol.map=HOST:PLAINTEXT
      - --set=listeners=PLAINTEXT://0.0.0.0:19092,GRPC://0.0.0.0:19192,HOST://0.0.0.0:9092,GRPC_HOST://0.0.0.0:9192
      - --set=advertised.listeners=PLAINTEXT://broker-0:19092,GRPC://broker-0:19192,HOST://127.0.0.1:${KAFKA_PORT_0:-9092},GRPC_HOST://127.0.0.1:${GRPC_PORT_0:-50051}
    environment:
      KAFKALITE_SERVERS: 127.0.0.1:19192 # for the health check, and for commands run with exec
    ports:
      - 127.0.0.1:${KAFKA_PORT_0:-9092}:9092
      - 127.0.0.1:${GRPC_PORT_0:-50051}:9192
    volumes: ["broker-0:/data"]

  broker-1:
    <<: *broker
    command:
      - serve
      - --set=broker.id=1
      - --set=cluster.size=3
      - --set=log.dirs=broker
      - --set=zookeeper.connect=zookeeper:2181/kafkalite
      - --set=allow.unauthenticated.network=true
      - --set=listener.security.protocol.map=HOST:PLAINTEXT
      - --set=listeners=PLAINTEXT://0.0.0.0:19093,GRPC://0.0.0.0:19193,HOST://0.0.0.0:9093,GRPC_HOST://0.0.0.0:9193
      - --set=advertised.listeners=PLAINTEXT://broker-1:19093,GRPC://broker-1:19193,HOST://127.0.0.1:${KAFKA_PORT_1:-9093},GRPC_HOST://127.0.0.1:${GRPC_PORT_1:-50052}
    environment:
      KAFKALITE_SERVERS: 127.0.0.1:19193 # for the health check, and for commands run with exec
    ports:
      - 127.0.0.1:${KAFKA_PORT_1:-9093}:9093
      - 127.0.0.1:${GRPC_PORT_1:-50052}:9193
    volumes: ["broker-1:/data"]

  broker-2:
    <<: *broker
    command:
      - serve
      - --set=broker.id=2
      - --set=cluster.size=3
      - --set=log.dirs=broker
      - --set=zookeeper.connect=zookeeper:2181/kafkalite
      - --set=allow.unauthenticated.network=true
      - --set=listener.security.protocol.map=HOST:PLAINTEXT
      - --set=listeners=PLAINTEXT://0.0.0.0:19094,GRPC://0.0.0.0:19194,HOST://0.0.0.0:9094,GRPC_HOST://0.0.0.0:9194
      - --set=advertised.listeners=PLAINTEXT://broker-2:19094,GRPC://broker-2:19194,HOST://127.0.0.1:${KAFKA_PORT_2:-9094},GRPC_HOST://127.0.0.1:${GRPC_PORT_2:-50053}
    environment:
      KAFKALITE_SERVERS: 127.0.0.1:19194 # for the health check, and for commands run with exec
    ports:
      - 127.0.0.1:${KAFKA_PORT_2:-9094}:9094
      - 127.0.0.1:${GRPC_PORT_2:-50053}:9194
    volumes: ["broker-2:/data"]

  # It keeps nothing itself: the schemas are in the topic _schemas.
  schema-registry:
    <<: *image
    command: [registry, --host=0.0.0.0, --allow-unauthenticated-network]
    restart: unless-stopped
    environment:
      KAFKALITE_SERVERS: broker-0:19192,broker-1:19193,broker-2:19194
      KAFKALITE_SCHEMA_REGISTRY: http://127.0.0.1:8081 # for the health check, and for commands run with exec
    healthcheck:
      test: [CMD, kafkalite, schemas, list, --timeout=5]
    depends_on:
      broker-0: {condition: service_healthy}
      broker-1: {condition: service_healthy}
      broker-2: {condition: service_healthy}
    ports:
      - 127.0.0.1:${SCHEMA_REGISTRY_PORT:-8081}:8081

  # A job: each run lands what is new in the topic, and exits.
  ingest:
    <<: *image
    build:
      <<: *build
      args:
        <<: *arguments
        EXTRAS: spark
    profiles: [ingest]
    command: [ingest, "${TOPIC:-orders}", "--to=lake/${TOPIC:-orders}"]
    environment:
      KAFKALITE_SERVERS: broker-0:19192,broker-1:19193,broker-2:19194
    healthcheck:
      disable: true
    depends_on:
      broker-0: {condition: service_healthy}
      broker-1: {condition: service_healthy}
      broker-2: {condition: service_healthy}
    volumes: ["lake:/data"]

volumes:
  zookeeper:
  broker-0:
  broker-1:
  broker-2:
  lake:
