"""Components messages as plain text, for `model list` and `model show`."""

from collections.abc import Iterable
from heapq import nlargest
from itertools import accumulate

import msgspec

from stream_pca.monitor.terminal.lines import align_columns
from stream_pca.records.messages import Components

_MAX_DISPLAYED_LOADINGS = 3
_MAX_DISPLAYED_NAMES = 60


def _format_state(model: Components) -> str:
    states = ["frozen" if model.frozen else "learning"]
    if model.limits is None:
        states.append("baseline incomplete")
    if model.pinned is not None:
        states.append(f"pinned at {model.pinned.version}")
    if model.alarm:
        states.append("ALARM")
    return ", ".join(states)


def _format_names(names: list[str]) -> str:
    omitted_count = len(names) - _MAX_DISPLAYED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(map(repr, names[:_MAX_DISPLAYED_NAMES])) + suffix


def format_estimated_loss(loss: float) -> str:
    return (
        f"Low rank, so not exact: it captures an estimated {loss:.2%} less variance than exact PCA"
    )


def format_model_table(messages: Iterable[bytes]) -> list[str]:
    rows = [("MODEL", "VERSION", "OBSERVATIONS", "WIDTH", "K", "STATE")]
    for message in messages:
        model = msgspec.json.decode(message, type=Components)
        k = len(model.explained_variance)
        numbers = model.version, model.n_observations, len(model.mean), k
        rows.append((model.model, *map(str, numbers), _format_state(model)))  # type: ignore[arg-type]
    return align_columns(rows)


def format_model_summary(message: bytes) -> str:
    model = msgspec.json.decode(message, type=Components)
    lines = [
        f"Model {model.model!r}, version {model.version}: {_format_state(model)}",
        f"{model.n_observations:,} observations of {len(model.mean)} features",
    ]
    if model.features:
        lines.append(f"Features: {_format_names(model.features)}")
    for reason in dict.fromkeys(model.excluded_fields.values()):
        fields = [name for name, value in model.excluded_fields.items() if value == reason]
        lines.append(f"Not used ({reason}): {_format_names(fields)}")
    if model.limits is not None:
        limits = {"T²": model.limits.t2, "SPE": model.limits.spe}
        lines.append("Limits: " + ", ".join(f"{k} {v:.4g}" for k, v in limits.items() if v))
    if model.estimated_loss is not None:
        lines.append(format_estimated_loss(model.estimated_loss))
    if model.drift_degrees is not None:
        lines.append(f"The subspace has turned {model.drift_degrees:.1f}° since the baseline")
    if model.pinned is not None and model.pinned.variance_lost is not None:
        lines.append(f"The pinned version loses {model.pinned.variance_lost:.2%} of the variance")
    if (pinned := model.pinned) and pinned.variance_kept is not None:
        lines.append(
            f"It keeps {pinned.variance_kept:.1%} of the variance of the last "
            f"{pinned.recent_rows:,} rows, against {pinned.variance_kept_at_pin:.1%} when pinned"
        )
    if manifold := model.manifold:
        lines.append(f"{manifold.method} embedding, k = {len(model.explained_variance)}")
        if (count := manifold.n_graph_components) > 1:
            lines.append(f"The neighbour graph has {count} components, which were joined")
        return "\n".join(lines)
    lines += ["", "  PC     variance   share  cumulative  largest loadings"]
    has_names = model.features and len(model.features) == len(model.mean)
    names = model.features if has_names else [f"x{index}" for index in range(len(model.mean))]
    ratios = model.explained_variance_ratio
    spectrum = zip(
        model.components, model.explained_variance, ratios, accumulate(ratios), strict=True
    )
    for number, (loadings, variance, ratio, cumulative) in enumerate(spectrum, 1):
        pairs = zip(loadings, names or (), strict=True)
        ranked = nlargest(_MAX_DISPLAYED_LOADINGS, pairs, key=lambda pair: abs(pair[0]))
        top_loadings = ", ".join(f"{name!r} {loading:+.2f}" for loading, name in ranked)
        lines.append(f"{number:4} {variance:12.5g} {ratio:7.1%} {cumulative:11.1%}  {top_loadings}")
    return "\n".join(lines)
