"""The `batch` command."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from netkiln.cli.command import client_command
from netkiln.cli.jobs import job_document, watch_to_end
from netkiln.cli.options import detach_option, encoding_option
from netkiln.cli.output import show
from netkiln.cli.progress import note, upload_progress

if TYPE_CHECKING:
    from netkiln import Client


@client_command()
@click.argument("model")
@click.argument("data")
@click.option("--output", required=True, metavar="FILE", help="A .parquet, .csv or .jsonl file, or such a URI.")
@click.option("--keep", multiple=True, metavar="COLUMN", help="An input column to copy to the output; '*' is all.")
@click.option("--overwrite", is_flag=True, help="Replace the output if it exists.")
@click.option(
    "--max-bad-share",
    type=click.FloatRange(0, 1),
    help="Fail if more than this fraction of the rows are bad.  [default: 0.5]",
)
@click.option("--embedding", is_flag=True, help="Add each row's embedding: the output of the last hidden layer.")
@click.option("--top", type=click.IntRange(1), help="For a model of ratings: give each user's best N items.")
@click.option("--max-tokens", type=int, help="For a model that generates text: the most tokens to generate.")
@click.option("--temperature", type=float, help="For a model that generates text: the sampling temperature.")
@click.option("--seed", type=int, help="For a model that generates text: makes the sampling repeatable.")
@click.option("--beams", type=int, help="For a transduce model: the width of the beam search.")
@encoding_option
@detach_option
def batch(kiln: "Client", model: str, data: str, detach: bool, **options: Any) -> None:
    """Predict a whole data set on the workers.

    DATA is a file, a folder or an archive, which is uploaded; or a data set's id; or a URI that the server may read,
    in which * and ** match several files.
    """
    with upload_progress() as on_upload:
        given = {key: value for key, value in options.items() if value is not None}
        job = kiln.batch(model, data, on_upload=on_upload, **given)
    if not detach:
        watch_to_end(job)
        return
    if not job.record.batch.output:
        note(f"When it has ended, save the output with: netkiln jobs download {job.id} {Path(options['output'])}")
    show(job_document(job), job.id)
