"""What a field's name suggests about its role, and name patterns. Does not import NumPy."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\dA-Za-z_]+")
_BRACKETED_UNIT = re.compile(r"\s*[\[(][^\[(]*[\])]$")


def _build_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Pipelines with feature_selection="names" depend on the next seven sets: do not change them.
# Metadata at any position in a name: `uuid`, `timestamp_ms`.
_METADATA_WORDS = _build_word_set("uuid guid timestamp timestamps datetime unixtime unnamed")
# Metadata as the last word: `user_id` and `created_at`, but not `id_fan_speed`.
_METADATA_SUFFIXES = _build_word_set(
    "id ids uid pid ts date label labels class category key name tag version idx seq seqno "
    "sequence serial code lsn txid at created updated modified"
)
# Metadata only as the entire name: `time` and `index`, but not `cycle_time` or `heat_index`.
_METADATA_NAMES = _build_word_set(
    "time t epoch index row rownum offset partition target type year month day hour minute week "
    "weekday no sample run step record line batch lot fault machine device sensor host asset "
    "station site unit user customer channel zip deviceid sensorid machineid userid rowid"
)
# Qualifiers that make `time` an instant and not a duration: `event_time`, `time_stamp`.
_INSTANT_QUALIFIERS = _build_word_set(
    "event start end create created creation update updated modified ingest ingestion record "
    "recorded log sample measurement measured observation reading received sent publish server "
    "device source date stamp unix epoch utc local gps wall current trade transaction"
)
# Nouns whose "number" is an id: `serial_number`, but not `reynolds_number`.
_NUMBERED_NOUNS = (
    _METADATA_NAMES
    | _METADATA_SUFFIXES
    | _build_word_set("order part account frame message msg simulation phone")
)
_NUMBER_WORDS = _build_word_set("number num no nr index")
_TIME_UNITS = _build_word_set(
    "s sec secs seconds ms millis milliseconds us micros ns nano nanos utc unix iso"
)

# Metadata names that in upper case are also common sensor, gas and ticker symbols.
_SYMBOLS = _build_word_set("T AT NO KEY LINE RUN STEP SITE TAG")
_FLAG_WORDS = _build_word_set(
    "anomaly anomalous abnormal changepoint outlier flag fault faulty failure attack fraud defect "
    "label class target y truth is has valid ok good bad quality error alarm alert event"
)
_INSTRUMENT_WORDS = _build_word_set("symbol sym ticker instrument stock isin cusip permno")
_EXCHANGE_SYMBOL_NAMES = _build_word_set("s pair product_id instid instrument_id instrument_name")
_SPECIFIC_TAG_WORDS = _INSTRUMENT_WORDS | _build_word_set(
    "tag tagname metric measurement nodeid sensor signal variable parameter"
)
_TAG_WORDS = _SPECIFIC_TAG_WORDS | _build_word_set("name id key point channel topic item series")
_TIME_WORDS = _build_word_set("time timestamp ts date datetime epoch year month day created")
_VALUE_WORDS = _build_word_set("value val v reading price")
_QUALIFIER_WORDS = _build_word_set("quality q status good unit size volume qty quantity")


def split_words(name: str) -> list[str]:
    """Split a name at case changes, digits and punctuation, in lower case."""
    return [word.lower() for word in _WORD.findall(name)]


@lru_cache(maxsize=16_384)
def is_metadata_name(name: str) -> bool:
    """Whether `name` is the usual name of an id, a timestamp or a label.

    >>> [is_metadata_name(name) for name in ("deviceId", "event_time", "humidity", "cycle_time")]
    [True, True, False, False]
    """
    words = split_words(name)
    if _METADATA_WORDS.intersection(words):
        return True
    # The last component of a path names the value: `meta.time`.
    return _has_metadata_suffix(words) or _has_metadata_suffix(split_words(name.rpartition(".")[2]))


def _has_metadata_suffix(words: list[str]) -> bool:
    while len(words) > 1 and words[-1] in _TIME_UNITS:
        words = words[:-1]
    if not words:
        return False
    *qualifiers, last = words
    if not qualifiers:
        return last in _METADATA_SUFFIXES or last in _METADATA_NAMES
    if "time" in words and _INSTANT_QUALIFIERS.issuperset(word for word in words if word != "time"):
        return True
    if last in _NUMBER_WORDS:
        return qualifiers[-1] in _NUMBERED_NOUNS
    return last in _METADATA_SUFFIXES or words in (["unix", "epoch"], ["simulation", "run"])


@lru_cache(maxsize=16_384)
def suggests_metadata(name: str) -> bool:
    """`is_metadata_name`, ignoring a unit in brackets and excepting symbols such as `NO`."""
    name = _BRACKETED_UNIT.sub("", name)
    if name.rpartition(".")[2] in _SYMBOLS:
        return False
    return is_metadata_name(name) or "elapsed" in split_words(name)[:1]


@lru_cache(maxsize=16_384)
def suggests_flag(name: str) -> bool:
    """Whether a column of zeros and ones with this name is an annotation and not a state."""
    return not _FLAG_WORDS.isdisjoint(split_words(name))


@lru_cache(maxsize=16_384)
def _get_last_word(name: str) -> str:
    return "".join(split_words(name)[-1:])


def is_tag_name(name: str) -> bool:
    """Whether a field with this name usually identifies a sensor or an instrument."""
    return _get_last_word(name) in _TAG_WORDS


def is_specific_tag_name(name: str) -> bool:
    """`is_tag_name`, except for names such as `id` that may as well identify a record."""
    return is_tag_name(name) and not _SPECIFIC_TAG_WORDS.isdisjoint(split_words(name))


def is_time_name(name: str) -> bool:
    return not _TIME_WORDS.isdisjoint(split_words(name))


def is_instrument_name(name: str) -> bool:
    is_exchange_name = name.rpartition(".")[2].lower() in _EXCHANGE_SYMBOL_NAMES
    return is_exchange_name or _get_last_word(name) in _INSTRUMENT_WORDS


def is_value_name(name: str) -> bool:
    """Whether `name` is generic, like `value`, and does not say what was measured."""
    return name.rpartition(".")[2].lower() in _VALUE_WORDS


def get_measurement_names(numeric_names: Iterable[str]) -> list[str]:
    """Drop metadata, and the qualifiers of a single reading such as `quality` and `size`."""
    return [
        name
        for name in numeric_names
        if not suggests_metadata(name) and _get_last_word(name) not in _QUALIFIER_WORDS
    ]


def describe_tag_input(tag_field: str, value_field: str) -> str:
    """The error message for input that has one reading, and not one row, for each record."""
    tag, value = repr(tag_field[:60]), repr(value_field[:60])
    return (
        f"each record is one reading of the feature that {tag} names: build rows with "
        f"--interval DURATION --tag-field {tag} --value-field {value}, or name the features "
        "with --fields"
    )


def describe_symbol_input(symbol_field: str) -> str:
    """The error message for messages that would be combined although their symbols may differ."""
    symbol = repr(symbol_field[:60])
    return (
        f"messages with different values of {symbol} would be combined: give --model-by {symbol} "
        f"for a model of each, or --interval DURATION --tag-field {symbol} --value-field FIELD "
        f"for one model of all; if {symbol} is constant, name the features with --fields"
    )


def is_pattern(text: str) -> bool:
    """Whether an entry of --fields has a wildcard: `*` for any text, `?` for one character."""
    return "*" in text or "?" in text


def match_patterns(names: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return the names that match, each once, ordered by pattern and then as in `names`.

    A pattern that equals a name matches only that name. Brackets are literal, because names often
    contain a unit in brackets.

    >>> match_patterns(["t2", "flow [l/s]", "t1"], ["flow [l/s]", "t?"])
    ['flow [l/s]', 't2', 't1']
    """
    available = dict.fromkeys(names)
    matches: list[str] = []
    for pattern in patterns:
        if pattern in available:
            matches.append(pattern)
        elif is_pattern(pattern):
            matches += fnmatch.filter(available, pattern.replace("[", "[[]"))
    return list(dict.fromkeys(matches))
