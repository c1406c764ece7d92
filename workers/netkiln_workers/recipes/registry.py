"""The recipe of each kind that can be trained, by the kind's name."""

from importlib.metadata import entry_points

from netkiln_workers.recipes import ratings, table, text
from netkiln_workers.recipes.forecast import recipe as forecast
from netkiln_workers.recipes.images import recipe as images
from netkiln_workers.recipes.language import recipe as language
from netkiln_workers.recipes.sequences import recipe as sequences
from netkiln_workers.training.problem import Recipe

RECIPES: dict[str, Recipe] = {
    "forecast": forecast.RECIPE,
    "images": images.RECIPE,
    "language": language.RECIPE,
    "ratings": ratings.RECIPE,
    "sequences": sequences.RECIPE,
    "table": table.RECIPE,
    "text": text.RECIPE,
    # Another installed package adds one with an entry point that has its kind's name.
    **{entry.name: entry.load() for entry in entry_points(group="netkiln.recipes")},
}
