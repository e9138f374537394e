"""Feature selection and header schema ids, through a worker and a replay on the real broker."""

import json

from tests.batch_pca import assert_is_batch_pca, make_correlated_rows
from tests.decoding.test_decoder_registry import registry  # noqa: F401
from tests.pipelines import PipelineFixture

FEATURES = ["T", "NO", "KEY"]


def test_worker_and_replay_select_the_same_features(bootstrap, topic, registry):  # noqa: F811
    pipeline, rows = PipelineFixture(bootstrap, topic), make_correlated_rows(100, 3)
    messages = [
        {"sno": index, **dict(zip(FEATURES, row, strict=True))}
        for index, row in enumerate(rows.tolist())
    ]
    messages.append(messages[-1] | {"NO": "ERR"})
    header = [("__value_schema_id", registry.add({"type": "object"}, schemaType="JSON"))]
    pipeline.produce(list(map(json.dumps, messages)), headers=[header] * len(messages))
    options = "-k", 2, "--format", "registry", "--schema-registry", registry.url

    with pipeline.run_worker(*options):
        [(_, error_headers)] = pipeline.read_dead_letters(1)
        components = pipeline.wait_for_components(len(rows))
    assert "'NO' holds text" in error_headers["exception.message"]
    assert components["features"] == FEATURES
    assert_is_batch_pca(components, rows)
    assert "Not used (a counter or clock): 'sno'" in pipeline.run_command("model", "show").stdout

    pipeline.run_command("replay", *options, name=f"{topic}.replay")
    assert_is_batch_pca(pipeline.wait_for_components(len(rows), name=f"{topic}.replay"), rows)
