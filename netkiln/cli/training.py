"""The commands `train`, `sweep`, `presets` and `evaluate`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import ClientCommand, client_command, with_options
from netkiln.cli.jobs import watch_or_detach
from netkiln.cli.options import (
    beams_option,
    detach_option,
    encoding_option,
    labels_option,
    promote_option,
    split_option,
)
from netkiln.cli.output import show, show_record, table
from netkiln.cli.progress import upload_progress

if TYPE_CHECKING:
    from netkiln import Client, Job

_TRAINING_OPTIONS = [
    click.argument("data"),
    click.option("--name", required=True, help="The model to add a version to."),
    click.option(
        "--target", multiple=True, metavar="COLUMN", help="The column to predict, by name or position from 1."
    ),
    labels_option,
    split_option,
    encoding_option,
    click.option("--task", help="classify, regress, rate, generate, forecast or transduce. Inferred if left out."),
    click.option("--preset", metavar="NAME", help="A named spec; `netkiln presets` lists them."),
    click.option("--spec", metavar="FILE.yaml", help="A training spec."),
    click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A spec key, such as epochs=5."),
    promote_option,
    detach_option,
]


def _parse_assignments(assignments: tuple[str, ...], option: str) -> dict[str, str]:
    """Parses the KEY=VALUE arguments of `option`."""
    values = {}
    for assignment in assignments:
        if "=" not in assignment:
            raise click.BadParameter(f"write {assignment!r} as KEY=VALUE.", param_hint=option)
        key, _, value = assignment.partition("=")
        values[key.strip()] = value
    return values


def _submit(
    create_job: Callable[..., "Job"], data: str, assignments: tuple[str, ...], detach: bool, **options: Any
) -> None:
    """Merges the options that set spec keys into the spec, and starts a training job or a sweep."""
    from netkiln.client.spec_files import merge_spec
    from netkiln.client.yaml_values import parse_yaml

    settings = {}
    for key in ("task", "target", "preset"):
        value = options.pop(key)
        if value:
            settings[key] = value
    for key, text in _parse_assignments(assignments, "--set").items():
        settings[key] = parse_yaml(text, f"--set {key}={text}")
    options["spec"] = merge_spec(options["spec"], settings)
    with upload_progress() as on_upload:
        job = create_job(data, on_upload=on_upload, **options)
    watch_or_detach(job, detach)


@client_command()
@with_options(_TRAINING_OPTIONS)
def train(kiln: "Client", **options: Any) -> None:
    """Train a model and serve it.

    DATA is a file, a folder or an archive, which is uploaded; or a data set's id; or a URI that the server may read.
    """
    _submit(kiln.train, **options)


@client_command()
@with_options(_TRAINING_OPTIONS)
@click.option("--vary", multiple=True, metavar="KEY=A,B | KEY=LOW..HIGH", help="A spec key to search over.")
@click.option(
    "--trials", type=click.IntRange(1), help="Try this many random combinations.  [default: all, or 12 with a range]"
)
@click.option("--restarts", type=click.IntRange(1), help="Train each combination with this many seeds.")
@click.option("--prune/--no-prune", default=True, help="Drop poor trials after a short run.  [default: prune]")
def sweep(kiln: "Client", vary: tuple[str, ...], **options: Any) -> None:
    """Train variants of a model, and serve the best.

    Without --vary or --restarts, it searches over the learning rate and the weight decay.
    """
    _submit(kiln.sweep, vary=_parse_assignments(vary, "--vary"), **options)


@click.command(cls=ClientCommand)
@click.argument("name", required=False)
def presets(name: str | None) -> None:
    """List the named specs, or print one."""
    from netkiln.specs import TrainingSpec
    from netkiln.specs.presets import presets

    if name:
        show_record(TrainingSpec.parse({"preset": name}).model_dump(mode="json", exclude_unset=True))
    else:
        listed = [{"name": name, **preset} for name, preset in presets().items()]
        rows = [[preset["name"], preset["about"]] for preset in listed]
        show({"presets": listed}, *table(["NAME", "WHAT"], rows))


@client_command()
@click.argument("model")
@click.argument("data")
@labels_option
@split_option
@encoding_option
@beams_option
@detach_option
def evaluate(kiln: "Client", detach: bool, **options: Any) -> None:
    """Score a model on labelled data."""
    with upload_progress() as on_upload:
        job = kiln.evaluate(on_upload=on_upload, **options)
    watch_or_detach(job, detach)
