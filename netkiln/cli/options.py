"""Options that several commands share."""

from pathlib import Path

import click

labels_option = click.option(
    "--labels", metavar="FILE", help="Labels for an array's rows: an IDX or .npy file, or text with one per line."
)
split_option = click.option("--split", default="", metavar="PART", help="The part of DATA to use, if it has several.")
encoding_option = click.option(
    "--encoding", default="", metavar="NAME", help="The encoding of a text file, such as cp1251. Detected if left out."
)
promote_option = click.option("--promote", is_flag=True, help="Make the new version the model's default.")
beams_option = click.option(
    "--beams", type=click.IntRange(1), default=1, help="For a transduce model: the width of the beam search."
)
detach_option = click.option("--detach", is_flag=True, help="Print the job's id and do not wait.")
limit_option = click.option("--limit", type=click.IntRange(1), help="Show only this many of the newest.")
home_option = click.option(
    "--home",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the database, the job queue and the artifacts.",
)
