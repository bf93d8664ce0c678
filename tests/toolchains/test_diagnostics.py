"""Which messages say that a compiler ran out of memory."""

import pytest

from jobserver.toolchains.diagnostics import failed_to_allocate


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ("memory allocation of 415 bytes failed\n", True),
        ("memory allocation of memory allocation of 41589840 bytes failed\n bytes failed\n", True),
        ("memory allocation of 415memory allocation of  bytes failed\n", True),
        ('  |  panic!("memory allocation of 4 bytes failed");\n', False),
    ],
)
def test_rustcs_threads_may_write_their_messages_at_once(errors, expected):
    assert failed_to_allocate(errors) is expected
