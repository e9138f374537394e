"""Detection accuracy on the labelled public data in ../shared/data. It needs no broker."""

import logging

from benchmarks import detection_data as data
from benchmarks.measurement import print_table

BIAS_START_ROWS = (160, 301, 500)


def generate_frozen_rows(directory):
    published = "0.78 at 13.6%", "83.5%", "0.97"
    columns = []
    for detector in "pca", "dynamic":
        f1, false_alarm_rate = data.measure_skab(directory, detector)
        n_attacks_found, score, alarm_score = data.measure_batadal(directory, detector)
        columns.append(
            (
                f"{f1:.3f} at {false_alarm_rate:.1%}",
                f"{data.measure_tennessee_eastman(directory, detector):.1%}",
                f"{n_attacks_found} of 14, {score:.3f} ({alarm_score:.3f})",
            )
        )
    names = (
        "SKAB, F1 at false alarm rate",
        "Tennessee Eastman, 21 faults, detection at 1% false",
        "BATADAL, attacks and score (of the alarm)",
    )
    return zip(names, *columns, published, strict=True)


def measure_learning(directory, detector):
    for options in {"baseline": None}, {}:
        servers = data.measure_servers(directory, detector=detector, **options)
        yield (
            f"{servers.normal_time_in_alarm:.1%}, {servers.false_alarms_per_1000_rows:.2f}, "
            f"{servers.events_found:.0%}, {servers.first_feature_correct:.0%}"
        )
    yield f"{data.measure_fault_free_run(directory, detector=detector):.1%}"
    detected, named = data.measure_injected_biases(directory, BIAS_START_ROWS, detector=detector)
    yield f"{detected:.0%}, {named:.1%}"
    yield f"{data.count_stuck_sensors_found(directory, detector=detector)} of 52"


def run_suite(harness):
    directory = data.DATA_DIRECTORY
    if not directory.is_dir():
        raise SystemExit(f"the detection suite needs the labelled data in {directory}")
    logging.getLogger("stream_pca").setLevel(logging.ERROR)  # many of these baselines get warnings
    header = "Data", "pca", "dynamic", "Best published"
    print_table(
        "Detection, frozen after the training rows", header, generate_frozen_rows(directory)
    )
    names = (
        "Servers, default baseline: normal time in alarm, false alarms in 1,000 rows, events "
        "found, first feature a cause",
        "Servers, all training rows as the baseline: the same",
        "SKAB's fault-free run: time in alarm",
        "3-sigma biases in Tennessee Eastman: detected, named first",
        "Stuck Tennessee Eastman sensors found",
    )
    columns = [measure_learning(directory, detector) for detector in header[1:3]]
    rows = zip(names, *columns, strict=True)
    print_table("Detection with the alert defaults", header[:3], rows)
