"""Metrics as text, for people."""

from collections.abc import Mapping

HEADLINE_METRICS = ("accuracy", "rmse", "nats_per_char", "exact_match", "bleu", "wer")


def metrics_text(metrics: Mapping[str, float]) -> str:
    def number(name: str, value: float) -> str:
        return (
            f"{value:.2%}"
            if name.partition("/")[0].endswith(("accuracy", "agreement", "exact_match", "wer", "cer"))
            else f"{value:,.0f}"
            if value >= 1e4
            else f"{value:.4g}"
        )

    texts = {name: f"{name.replace('_', ' ')} {number(name, value)}" for name, value in sorted(metrics.items())}
    for prefix, word in {"original_": "was", "baseline_": "baseline"}.items():
        for name in [name for name in metrics if f"{prefix}{name}" in metrics]:
            texts[name] += f" ({word} {texts.pop(prefix + name).split()[-1]})"
    return ", ".join(texts.values())


def headline(metrics: Mapping[str, float]) -> str:
    return metrics_text({name: value for name, value in metrics.items() if name in HEADLINE_METRICS})
