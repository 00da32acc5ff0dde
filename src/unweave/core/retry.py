"""Waiting out rate limits and dropped connections."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator

import tenacity
from huggingface_hub.errors import OfflineModeIsEnabled

ATTEMPTS, FIRST_WAIT, LONGEST_WAIT = 8, 1.0, 60.0
# The HTTP clients of huggingface_hub, datasets and fsspec share no base class for a lost connection.
_LOST = {"ConnectionError", "TimeoutError", "TransportError", "ClientConnectionError", "ClientPayloadError"}
_LOG = logging.getLogger(__name__)


def is_transient(error: BaseException) -> bool:
    if status := getattr(getattr(error, "response", None), "status_code", None):
        return status in (408, 429) or status >= 500
    return not isinstance(error, OfflineModeIsEnabled) and any(kind.__name__ in _LOST for kind in type(error).__mro__)


def _wait(state: tenacity.RetryCallState) -> float:
    """As long as the server asks, or else twice as long as the last time."""
    error = state.outcome and state.outcome.exception()
    asked = getattr(getattr(error, "response", None), "headers", {}).get("retry-after", "")
    seconds = min(float(asked) if asked.isdecimal() else FIRST_WAIT * 2 ** (state.attempt_number - 1), LONGEST_WAIT)
    _LOG.warning("%s. Trying again in %.0f s.", str(error).strip().partition("\n")[0] or repr(error), seconds)
    return seconds


def retried[T](call: Callable[[], T]) -> T:
    policy = {"retry": tenacity.retry_if_exception(is_transient), "stop": tenacity.stop_after_attempt(ATTEMPTS)}
    try:
        return tenacity.Retrying(wait=_wait, **policy)(call)  # type: ignore[arg-type]
    except tenacity.RetryError as failure:
        error = failure.last_attempt.exception()
        raise ConnectionError(f"Gave up after {ATTEMPTS} attempts: {error}") from error


def resumed[T](open_stream: Callable[[], Iterable[T]]) -> Iterator[T]:
    """Each item of a stream once. When it drops, it is opened again and read up to the same place."""
    stream: Iterator[T] | None = None

    def advance(place: int) -> list[T]:
        nonlocal stream
        reading, stream = stream or itertools.islice(open_stream(), place, None), None
        items, stream = list(itertools.islice(reading, 256)), reading
        return items

    place = 0
    while items := retried(lambda: advance(place)):  # noqa: B023
        place += len(items)
        yield from items
