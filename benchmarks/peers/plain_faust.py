"""A plain Faust agent, one event for each message, with Hall's update in NumPy."""

import asyncio
import sys
import tempfile

import faust
import numpy as np
import orjson

from benchmarks.peers.hall import Hall

bootstrap, source, target, k = sys.argv[1:]


async def main():
    app = faust.App(
        target,
        broker=f"kafka://{bootstrap}",
        value_serializer="raw",
        datadir=tempfile.mkdtemp(),
        web_enabled=False,
        topic_disable_leader=True,
        producer_linger=0.02,
        producer_max_batch_size=1_000_000,
    )
    scores, model = app.topic(target), Hall(int(k))

    @app.agent(app.topic(source))
    async def learn(stream):
        async for event in stream.events():
            version = model.n
            row, t2, spe = model.update(np.array(orjson.loads(event.value)))
            record_id = {"partition": event.message.partition, "offset": event.message.offset}
            statistics = {"scores": row.tolist(), "t2": t2, "spe": spe, "outlier": t2 > 50}
            value = orjson.dumps(record_id | {"model": "default", "version": version} | statistics)
            await scores.send(key=event.key, value=value, timestamp=event.message.timestamp)

    await app.start()
    await app.wait_until_stopped()


asyncio.run(main())
