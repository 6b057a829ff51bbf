"""Refusing a Numba that the package cannot work with, before it can give a wrong number.

The package uses private parts of Numba, which any release may change. A release that is newer than
the tests have seen is still allowed, once it has passed the short trial in `_trial`.
"""

import contextlib
from collections.abc import Iterator

import numba

OLDEST = (0, 61)
NEWEST_TESTED = (0, 68)

_SERIES = tuple(int(part) for part in numba.__version__.split(".")[:2])


def _refusal(reason: str) -> ImportError:
    oldest = "{}.{}".format(*OLDEST)
    newest = "{}.{}".format(*NEWEST_TESTED)
    return ImportError(
        f"nbkernels cannot work with Numba {numba.__version__}: {reason}. It is tested with Numba "
        f'{oldest} to {newest}. Run pip install "numba=={newest}.*", or upgrade nbkernels.'
    )


@contextlib.contextmanager
def checking_numba() -> Iterator[None]:
    """Surround the package's first imports, which reach into Numba."""
    if _SERIES < OLDEST:
        raise _refusal("it is too old")
    if _SERIES <= NEWEST_TESTED:
        yield
        return
    try:
        yield
        from nbkernels._trial import run_trial_once

        run_trial_once()
    except Exception as error:
        raise _refusal(f"a trial of it failed ({type(error).__name__}: {error})") from error
