# docker compose up --build, then open http://127.0.0.1:8050. Add --scale worker=3 for more workers.
name: stream-pca

x-stream-pca: &stream-pca
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    STREAM_PCA_BOOTSTRAP_SERVER: kafka:19092
    STREAM_PCA_TOPIC: sensors
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    topic:
      condition: service_completed_successfully

x-kafka-image: &kafka-image apache/kafka:4.4.0

services:
  kafka:
    image: *kafka-image
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka-data:/var/lib/kafka/data"]
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      # Containers connect to INSIDE, and programs on the host to OUTSIDE.
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,OUTSIDE://0.0.0.0:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 2
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 2
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 15s
      timeout: 15s
      start_period: 60s

  # A worker stops if its input is missing, so the topic comes first.
  topic:
    image: *kafka-image
    command: >
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092
      --create --if-not-exists --topic sensors --partitions 1
    depends_on:
      kafka:
        condition: service_healthy

  plant:
    <<: *stream-pca
    command: simulate

  worker:
    <<: *stream-pca
    command: worker -k 3 --alerts --http 0.0.0.0:8000
    stop_grace_period: 30s
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  dashboard:
    <<: *stream-pca
    # Other containers may use the service's name. localhost and IP addresses are always allowed.
    command: dashboard --http 0.0.0.0:8050 --allowed-host dashboard
    ports: ["127.0.0.1:8050:8050"]
    depends_on:
      worker:
        condition: service_healthy
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8050/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  notify:
    <<: *stream-pca
    command: notify --alertmanager http://alertmanager:9093 --http 0.0.0.0:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 10s
      timeout: 5s
      start_period: 30s

  alertmanager:
    image: prom/alertmanager:v0.28.1
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./deploy/monitoring/alertmanager.yml:/etc/alertmanager/alertmanager.yml:ro"]
    restart: unless-stopped

volumes:
  kafka-data:
