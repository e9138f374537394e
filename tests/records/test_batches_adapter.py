from aiokafka.protocol.produce import ProduceRequest

from stream_pca.kafka.adapters.batches import FlatProduceRequest


def test_flat_produce_request_has_aiokafkas_encoding():
    topics = [("scores", [(0, b"first"), (7, bytearray(b"second"))]), ("é", [(1, b"")])]
    for transactional_id, version in [("pca.route.0", 7), (None, 3), (None, 2)]:
        request = ProduceRequest(transactional_id, -1, 5000, topics)
        versions = {request.API_KEY: (0, version)}
        expected = request.prepare(versions).encode()
        assert FlatProduceRequest(request).prepare(versions).encode() == expected
