from contextlib import contextmanager

import pytest

from netkiln import NetkilnError


@contextmanager
def refused(reason, *words):
    """The block must fail for `reason`, with a message that holds each of `words`."""
    with pytest.raises(NetkilnError) as caught:
        yield caught
    assert caught.value.reason == reason, caught.value
    for word in words:
        assert word in str(caught.value)
