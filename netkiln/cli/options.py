"""Options that several commands share."""

from pathlib import Path

import click

labels_option = click.option("--labels", metavar="FILE", help="Labels for an array's rows: IDX, .npy, or one a line.")
split_option = click.option("--split", default="", metavar="PART", help="The part of DATA to use, if it has several.")
encoding_option = click.option(
    "--encoding", default="", metavar="NAME", help="The encoding of a text file, such as cp1251. Found if left out."
)
promote_option = click.option("--promote", is_flag=True, help="Make the new version the model's default.")
beams_option = click.option("--beams", type=click.IntRange(1), default=1, help="For transduce: search with this many.")
detach_option = click.option("--detach", is_flag=True, help="Print the job's id and do not wait.")
limit_option = click.option("--limit", type=click.IntRange(1), help="Show only the newest so many.")
home_option = click.option("--home", type=click.Path(file_okay=False, path_type=Path), help="Where state is kept.")
