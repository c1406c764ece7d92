import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from netkiln_core.runtime.detokeniser import Detokeniser
from netkiln_core.runtime.sampling import Sampler, Sampling
from netkiln_core.runtime.vocabulary import Tokens
from tests.support.samples import story

SUBWORDS = Tokens.of_subwords([story()], 300, fold=False)


@pytest.mark.parametrize(
    ("temperature", "top_k", "top_p", "expected"),
    [
        (1, 0, 1, [0.1, 0.4, 0.2, 0.3]),
        (0.5, 0, 1, [1 / 30, 16 / 30, 4 / 30, 9 / 30]),
        (0, 0, 1, [0, 1, 0, 0]),
        (1, 2, 1, [0, 4 / 7, 0, 3 / 7]),
        (1, 99, 0.75, [0, 4 / 9, 2 / 9, 3 / 9]),
        (1, 3, 0.5, [0, 4 / 7, 0, 3 / 7]),
    ],
)
def test_draws_follow_the_settings(temperature, top_k, top_p, expected):
    sampler = Sampler([Sampling(temperature, top_k, top_p, seed) for seed in range(200)])
    beliefs = np.log(np.tile(np.float32([0.5, 0.05, 0.2, 0.1, 0.15]), (200, 1)))  # Token 0 must never be drawn.
    drawn = np.concatenate([sampler.draw(beliefs, chances) for chances in sampler.chances([0] * 200, 100)])
    shares = np.bincount(drawn, minlength=5) / len(drawn)
    np.testing.assert_allclose(shares, [0, *expected], atol=0.012)
    assert (shares == 0).tolist() == [True, *(share == 0 for share in expected)]


@given(st.text(max_size=40))
def test_subwords_spell_any_text(text):
    assert b"".join(SUBWORDS.spellings[token] for token in SUBWORDS.encode(text)).decode() == text


@given(st.text("ab猫🐟", max_size=30), st.lists(st.text("ab猫", min_size=1, max_size=3), max_size=1), st.integers(1, 9))
def test_text_is_the_same_however_its_tokens_are_grouped(text, stops, group):
    tokens, continuation, found = SUBWORDS.encode(text).tolist(), Detokeniser(SUBWORDS.spellings, stops), ""
    for start in range(0, len(tokens), group):
        if not continuation.stopped:
            found += continuation.add(tokens[start : start + group], start + group >= len(tokens))[0]
    assert found == (text.partition(stops[0])[0] if stops else text)
