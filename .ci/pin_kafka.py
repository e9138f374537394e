"""Prints stream_pca/local_broker/kafka_jars.txt for a version of Apache Kafka.

Example: python .ci/pin_kafka.py 4.4.0 > jars.txt
Then move jars.txt to stream_pca/local_broker/kafka_jars.txt
"""

import hashlib
import sys

import jgo


def main(version: str) -> None:
    artifacts = [
        *jgo.resolve(f"org.apache.kafka:kafka_2.13:{version}+org.slf4j:slf4j-simple:1.7.36"),
        # The console clients and kafka-acls, without the dependencies of the other tools.
        jgo.MavenContext()
        .project("org.apache.kafka", "kafka-tools")
        .at_version(version)
        .artifact(),
    ]
    print("# Written by .ci/pin_kafka.py: Maven coordinates and SHA-256.")
    for artifact in artifacts:
        digest = hashlib.sha256(artifact.resolve().read_bytes()).hexdigest()
        print(f"{artifact.groupId}:{artifact.artifactId}:{artifact.version} {digest}")


if __name__ == "__main__":
    main(sys.argv[1])
