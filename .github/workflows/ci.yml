name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version-file: .python-version
      - run: sudo apt-get update && sudo apt-get install --yes --no-install-recommends kcat prometheus
      # With CI=true a missing file would fail, and the public data sets are not in the repository.
      # A container that does not start fails either way.
      - run: env -u CI make test
        env:
          STREAM_PCA_TEST_BROKER: container

  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
      - run: docker compose up --build --wait --scale worker=3
      - name: Scores reach the host's listener
        run: |
          docker compose exec -T kafka /opt/kafka/bin/kafka-console-consumer.sh \
            --bootstrap-server 127.0.0.1:9092 --topic sensors.pca.scores --from-beginning \
            --isolation-level read_committed --max-messages 100 --timeout-ms 60000 > scores.jsonl
          test "$(grep -c '"scores"' scores.jsonl)" -eq 100
      - run: curl --fail --silent --show-error http://127.0.0.1:8050/healthz
      - name: Each worker stops cleanly
        run: |
          docker compose stop worker
          test "$(docker compose ps --all --format '{{.ExitCode}}' worker | sort -u)" = 0
      - if: always()
        run: docker compose logs --tail 100 && docker compose down --volumes
