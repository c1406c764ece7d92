"""Writes docs/reference.md from the code: `make docs`."""

from pathlib import Path
from typing import get_args

from pydantic import BaseModel

from netkiln import specs
from netkiln.specs.presets import presets
from netkiln_core.system.settings import Settings

PAGE = Path(__file__).with_suffix(".md")


def table(model, heading, spell, unset):
    lines = [f"| {heading} | Default | Meaning |", "| --- | --- | --- |"]
    for name, field in model.model_fields.items():
        default = list(field.default) if isinstance(field.default, tuple) else field.default
        if field.default_factory or isinstance(default, BaseModel) or default in ("", [], {}):
            shown = ""
        else:
            shown = "" if field.is_required() else unset if default is None else f"`{str(default).lower()}`"
        if name != "kind":
            lines.append(f"| `{spell(name)}` | {shown} | {' '.join(field.description.split())} |")
    return "\n".join(lines)


def page():
    parts = [
        "# Reference",
        "Generated from the code by `make docs`.",
        "## Training spec",
        "Give keys with `--set KEY=VALUE`, in a YAML file with `--spec`, or as keyword arguments in the SDK. "
        '[Training](training.md) and [Sequences](sequences.md) say how the "chosen" ones are chosen.',
        table(specs.TrainingSpec, "Key", str, "chosen"),
    ]
    sections = {"network.layers[]": [specs.Layer], "ensemble": [specs.Ensemble], "augmentation": [specs.Augmentation]}
    for key, models in {"network": [specs.Mlp, specs.Cnn, specs.Rnn, specs.Factors], **sections}.items():
        for model in models:
            kind = model.model_fields.get("kind")
            parts.append(f"### `{key}: {'`, `'.join(get_args(kind.annotation))}`" if kind else f"### `{key}`")
            parts.append(table(model, "Key", lambda name, key=key: f"{key}.{name}", "chosen"))
    rows = (f"| `{name}` | {preset['about']} |" for name, preset in presets().items())
    parts += ["## Presets", "\n".join(["| Preset | What it is |", "| --- | --- |", *rows])]
    parts += [
        "## Server settings",
        "`netkiln up`, `serve` and `worker` read these from the environment. Their flags take precedence.",
        table(Settings, "Variable", lambda name: f"NETKILN_{name.upper()}", ""),
    ]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
