"""Repeats a request that may succeed later, and turns each client's errors into one OSError.

The clients differ: aiohttp never retries, s3fs and botocore multiply their attempts, and none of them
retries a body that is cut off. So their own retries are turned off, and all share this policy.
"""

from __future__ import annotations

import errno
import math
import os
import random
import time
from collections.abc import Callable, Iterator, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

from fastbpe._documents.urls import shown, without_secrets

T = TypeVar("T")

FIRST_WAIT = 0.5  # seconds; it doubles with each retry
_LONGEST_WAIT = 60.0
_ERRNO_OF_STATUS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_LASTING_ERRORS = {
    FileNotFoundError: errno.ENOENT,
    PermissionError: errno.EACCES,
    FileExistsError: errno.EEXIST,
    IsADirectoryError: errno.EISDIR,
    NotADirectoryError: errno.ENOTDIR,
}
_PHRASES = {status.value: status.phrase for status in HTTPStatus}
_CLIENTS = ("aiobotocore", "aiohttp", "asyncio", "botocore", "fsspec", "http", "urllib3")
_jitter = random.SystemRandom()  # leaves the program's own generator alone, and differs among forks


class StatusError(Exception):
    """A server's answer, other than the one that was asked for."""

    def __init__(self, status: int, headers: Mapping[str, str]) -> None:
        super().__init__()
        self.status, self.headers = status, headers


def setting(name: str, default: float) -> float:
    """A number from the environment, which commands and data-loader workers see too."""
    text = os.environ.get(name, "").strip()
    try:
        if 0 <= (number := float(text or default)) < math.inf:
            return number
    except ValueError:
        pass
    raise ValueError(f"the environment has {name}={text!r}, which is not a number from 0 up")


def timeout() -> float:
    """How many seconds a server may stay silent."""
    return setting("FASTBPE_STORAGE_TIMEOUT", 10) or 10


def retried(request: Callable[[], T], verb: str, url: str) -> T:
    """The result of `request`, or an OSError that has an errno and names the URL."""
    retries, attempt = int(setting("FASTBPE_STORAGE_RETRIES", 5)), 0
    while True:
        try:
            return request()
        except Exception as error:
            if isinstance(error, TypeError) and "unexpected keyword argument" in str(error):
                raise TypeError(
                    f"could not {verb} {shown(url)}: {error}. Check storage_options: for several stores, "
                    "it takes a dict for each protocol, as in {'s3': {...}, 'https': {...}}"
                ) from None
            if not isinstance(error, OSError) and not _from_a_client(error) and _is_a_mistake(error):
                raise
            code, problem, wait = _diagnose(error)
        # Out here, the client's error is not chained to ours. It may quote a signed URL.
        if wait is None or attempt == retries:
            attempts = f" in {attempt + 1} attempts" if attempt else ""
            raise OSError(code, f"could not {verb} {shown(url)}{attempts}: {problem}")
        backoff = FIRST_WAIT * 2 ** min(attempt, 16) * _jitter.uniform(0.75, 1.25)
        time.sleep(min(max(wait, backoff), _LONGEST_WAIT))
        attempt += 1


def _is_a_mistake(error: Exception) -> bool:
    return isinstance(error, (TypeError, ValueError, ImportError, NotImplementedError, MemoryError))


def _from_a_client(error: Exception) -> bool:
    return type(error).__module__.startswith(_CLIENTS)


def _causes(error: BaseException | None) -> Iterator[Any]:
    while error is not None:
        yield error
        error = error.__cause__


def _answer(error: Exception) -> tuple[int, Mapping[str, str]]:
    """The HTTP status and headers behind an error, or a status of 0."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict) and "ResponseMetadata" in response:  # botocore
            details = response["ResponseMetadata"]
            return details.get("HTTPStatusCode", 0), details.get("HTTPHeaders", {})
        if hasattr(response, "status_code"):  # huggingface_hub
            return response.status_code, response.headers  # type: ignore[union-attr]
        if isinstance(getattr(cause, "status", None), int):  # aiohttp, and StatusError
            return cause.status, getattr(cause, "headers", None) or {}
    return 0, {}


def _diagnose(error: Exception) -> tuple[int, str, float | None]:
    """An errno, the cause in words, and the least wait before a retry; None if a retry cannot help."""
    status, headers = _answer(error)
    detail = without_secrets(" ".join(str(getattr(error, "strerror", None) or error).split()))[:300]
    if status >= 300:
        problem = f"the server answered {status} {_PHRASES.get(status, '')}".rstrip()
        if status in (408, 425, 429) or (status >= 500 and status != 501):
            wait = headers.get("retry-after", "")
            return errno.EIO, problem, float(wait) if wait.isdecimal() else 0
        code = errno.ENOENT if isinstance(error, FileNotFoundError) else _ERRNO_OF_STATUS.get(status)
        return code or errno.EIO, f"{problem} ({detail})" if detail else problem, None
    for kind, code in _LASTING_ERRORS.items():
        if isinstance(error, kind):
            return code, os.strerror(code), None
    names = " ".join(type(cause).__name__ for cause in _causes(error))
    if "Credentials" in names:
        return errno.EACCES, f"{detail}; give storage_options, or {{'anon': True}} for public data", None
    if "Timeout" in names:
        return errno.ETIMEDOUT, "the server stopped answering (timed out)", 0
    passing = (isinstance(error, OSError) or _from_a_client(error)) and not _is_a_mistake(error)
    return errno.EIO, detail or type(error).__name__, 0 if passing else None
