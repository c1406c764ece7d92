"""Metrics as text, for people."""

from collections.abc import Mapping

HEADLINE_METRICS = ("accuracy", "rmse", "nats_per_char", "exact_match", "bleu", "wer")
# Metrics whose names end in one of these are shown as percentages.
_PERCENTAGE_METRICS = ("accuracy", "agreement", "exact_match", "wer", "cer")
# A metric with one of these prefixes is shown in brackets after the metric that it compares with, under this word.
_COMPARISON_WORDS = {"original_": "was", "baseline_": "baseline"}


def metrics_text(metrics: Mapping[str, float]) -> str:
    """Formats metrics in alphabetical order, as in "accuracy 97.50% (baseline 10.00%), log loss 0.08"."""
    texts = {name: f"{name.replace('_', ' ')} {_format_value(name, value)}" for name, value in sorted(metrics.items())}
    for prefix, word in _COMPARISON_WORDS.items():
        for name in metrics:
            if prefix + name in metrics:
                compared_value = texts.pop(prefix + name).split()[-1]
                texts[name] += f" ({word} {compared_value})"
    return ", ".join(texts.values())


def _format_value(name: str, value: float) -> str:
    metric, _, _target = name.partition("/")  # A metric of one target among several is named like "rmse/power".
    if metric.endswith(_PERCENTAGE_METRICS):
        return f"{value:.2%}"
    if value >= 1e4:
        return f"{value:,.0f}"
    return f"{value:.4g}"


def headline(metrics: Mapping[str, float]) -> str:
    """Formats only the main metrics, for places with little room, such as a progress bar."""
    return metrics_text({name: value for name, value in metrics.items() if name in HEADLINE_METRICS})
