"""The alarm rule against a reference, and the transfer of its state between models."""

import numpy as np
import pytest

from stream_pca.model.detection.alarm_rule import AlarmRule
from stream_pca.model.kernels.run_counters import count_flag
from stream_pca.model.options import ModelOptions
from stream_pca.model.pca_model import PCAModel
from tests.model.covariance.helpers import NO_TIMES
from tests.model.resume_cases import make_rows

OPTIONS = ModelOptions(2, baseline=100, learn="baseline", alarm_run=4)


def find_transitions(flags, raise_after, clear_after):
    """Reference: return (row, raised) pairs by inspecting the last flags at each row."""
    transitions, is_raised = [], False
    for row in range(len(flags)):
        length = clear_after if is_raised else raise_after
        if flags[: row + 1][-length:] == [not is_raised] * length:
            is_raised = not is_raised
            transitions.append((row, is_raised))
    return transitions


@pytest.mark.parametrize(("raise_after", "clear_after"), [(1, 1), (3, 5), (4, 2)])
def test_rule_matches_the_reference_across_restores(raise_after, clear_after):
    flags = (np.random.default_rng(0).random(400) < 0.5).tolist()
    rule, transitions = AlarmRule("drift", 2, raise_after, clear_after), []
    for row, flag in enumerate(flags):
        if count_flag(rule.counters, flag, 2):
            transitions.append(rule.toggle(row, lambda values, masked_features: 0.0))
        state, rule = rule.get_state(), AlarmRule("drift", 2, raise_after, clear_after)
        rule.restore_state(state)
    expected = find_transitions(flags, raise_after, clear_after)
    assert [(each.row, each.raised) for each in transitions] == expected
    assert {each.kind for each in transitions} == {"drift"}


def fit_model(n_features=6, n_rows=100):
    model = PCAModel(OPTIONS, n_features)
    model.learn(make_rows(n_rows, n_features), NO_TIMES)
    return model


@pytest.mark.parametrize("seed", range(5))
def test_alarms_continue_across_pin_unpin_restore_and_reconfigure(seed):
    rng = np.random.default_rng(seed)
    rows = make_rows(300, 6, fault=np.repeat(rng.random(100) < 0.5, 3))
    batch, expected = fit_model().score_rows(rows, NO_TIMES)
    assert [(each.row, each.raised) for each in expected] == find_transitions(
        batch.is_outlier.tolist(), 4, 4
    )
    learner, transitions = fit_model(), []
    scorer = learner
    for start in range(0, len(rows), 5):
        previous = scorer
        match rng.integers(4):
            case 0:
                scorer = learner.create_pinned_copy()
                scorer.inherit_alarm_state(previous)
            case 1:
                scorer = learner
                scorer.inherit_alarm_state(previous)
            case 2:
                scorer = PCAModel.from_bytes(scorer.to_bytes())
            case 3:
                scorer.apply_runtime_options(OPTIONS)
        for each in scorer.score_rows(rows[start : start + 5], NO_TIMES)[1]:
            transitions.append(each._replace(row=start + each.row))
    assert len(transitions) == len(expected) > 10
    for actual, reference in zip(transitions, expected, strict=True):
        assert actual[:3] == reference[:3]
        assert actual.contributions[0].share == pytest.approx(reference.contributions[0].share)


@pytest.mark.parametrize(
    ("n_features", "n_rows", "is_raised"), [(6, 100, True), (7, 100, False), (6, 50, False)]
)
def test_only_a_compatible_model_inherits_an_alarm(n_features, n_rows, is_raised):
    source, target = fit_model(), fit_model(n_features, n_rows)
    source.score_rows(make_rows(4, 6, fault=slice(None)), NO_TIMES)
    target.inherit_alarm_state(source)
    assert target.is_alarm_raised == is_raised
    source.reset_alarm_state()
    assert not source.is_alarm_raised and target.is_alarm_raised == is_raised
