"""A user's own Faust agent, whose model is unsaved, in a ModelTable, or stored for each message."""

import asyncio
import sys
import tempfile

import faust
import numpy as np
import orjson

from stream_pca import ModelTable, StreamingPCA

bootstrap, source, target, k, storage = sys.argv[1:]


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
    output, model = app.topic(target), StreamingPCA(int(k))
    models = ModelTable(app, "models", lambda: model, partitions=1)

    async def score_event(event):
        result = model.update(np.frombuffer(event.value))
        await output.send(value=orjson.dumps(result.t2))

    @app.agent(app.topic(source))
    async def score_events(stream):
        if storage == "ModelTable":
            async for event, _ in models.iter_events(stream):
                await score_event(event)
            return
        async for event in stream.events():
            await score_event(event)
            if storage == "to_bytes for each message":
                models.table[b"model"] = model.to_bytes()

    await app.start()
    await app.wait_until_stopped()


asyncio.run(main())
