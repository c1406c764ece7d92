"""Code that is particular to a kind lives in that kind's own modules, so that a reader knows where to look."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# For each kind: the words that give it away, and its modules besides those under kinds/ and recipes/.
KINDS = {
    "forecast": (r"forecast|horizon|\bseries\b", "networks/forecaster|tasks/forecast"),
    "images": (r'HasField\("image"\)|manifest\.image\b', "$^"),
    "language": (r'language model|task [=!]= "generate"', "networks/language_model|tasks/generate"),
    "ratings": (r'\bratings?\b|task [=!]= "rate"|factorisation', "networks/factors|tasks/rate"),
    "sequences": (r"transduc|target_vocabulary\.", "networks/transducer|tasks/transduce"),
    "table": (r"RowEncoder|RowEmbedding", "networks/columns|(kinds|recipes)/ratings"),
    "text": (r"naive.?bayes", "networks/naive_bayes"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_only_its_own_modules_mention_a_kind(kind):
    words, own_modules = KINDS[kind]
    at_home = re.compile(rf"(kinds|recipes)/({kind}|registry)\b|{own_modules}")
    files = [file for side in ("core", "service", "workers") for file in (ROOT / side).rglob("*.py")]
    mentioning = [str(file.relative_to(ROOT)) for file in files if re.search(words, file.read_text(), re.IGNORECASE)]
    assert mentioning and [name for name in mentioning if not at_home.search(name)] == []
