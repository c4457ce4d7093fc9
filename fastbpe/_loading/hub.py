"""A model on the Hugging Face Hub, seen as a folder."""

from __future__ import annotations

import os
import posixpath
import re
import warnings

from fastbpe._formats.sidecars import Folder
from fastbpe._util.lazy import require

_FILE_SUFFIXES = (".json", ".tiktoken", ".fastbpe", ".model", ".txt", ".bpe", ".gguf")


def is_model_id(text: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text, re.ASCII)) and not text.endswith(_FILE_SUFFIXES)


def _status(error: Exception) -> int | None:
    """The HTTP status behind one of huggingface_hub's errors."""
    return getattr(getattr(error.__cause__, "response", None), "status_code", None)


class Repository(Folder):
    def __init__(self, model: str, revision: str | None = None, subfolder: str = "") -> None:
        super().__init__(subfolder)
        self.model = model
        self.revision = revision
        # Files that may or may not exist: the Hub could not be reached, and the cache has no record.
        self.unknown: list[str] = []
        self.cause: Exception | None = None
        self._snapshot: str | None = None  # the cache's folder for the commit, once one file has come
        self._hub = require("huggingface_hub", None, "loading from the Hub")
        self._errors = require("huggingface_hub.utils", None, "loading from the Hub")

    def find(self, file: str) -> str | None:
        """The path of a file in huggingface_hub's cache, or None if it is absent or cannot be reached."""
        hub, errors, model, revision = self._hub, self._errors, self.model, self.revision
        inside = posixpath.join(self.path, file)
        if self._snapshot is not None:  # a commit never changes, so what the cache knows needs no request
            cached = hub.try_to_load_from_cache(model, inside, revision=os.path.basename(self._snapshot))
            if cached is not None:
                return cached if isinstance(cached, str) else None
        try:
            # After one network failure, use only the cache: each further attempt would time out too.
            offline = self.cause is not None
            path = str(hub.hf_hub_download(model, inside, revision=revision, local_files_only=offline))
        except errors.LocalEntryNotFoundError as error:
            if _status(error) == 404:  # from a mirror, which does not say what it lacks
                return None
            self.cause = self.cause or error
            if hub.try_to_load_from_cache(model, inside, revision=revision) is None:
                self.unknown.append(file)
            return None
        except errors.EntryNotFoundError:
            return None
        except errors.GatedRepoError as error:
            raise PermissionError(f"{model!r} is gated: ask for access, and set HF_TOKEN") from error
        except errors.RevisionNotFoundError as error:
            raise FileNotFoundError(f"the Hub has no revision {revision!r} of {model!r}") from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise self.not_found("nor a model on the Hub (for a private one, set HF_TOKEN)") from error
        except errors.HfHubHTTPError as error:
            raise self.failure(file, error) from error
        self._snapshot = path[: -len(inside) - 1]
        return path

    def names(self, subfolder: str = "") -> list[str]:
        """As the Hub lists them, or else as the cache does: with a warning, unless in offline mode."""
        inside = posixpath.join(self.path, subfolder).strip("/")
        try:
            entries = self._hub.list_repo_tree(self.model, inside, revision=self.revision)
            return sorted(posixpath.basename(entry.path) for entry in entries)
        except Exception as error:  # the errors of its HTTP library have no common base
            absent = getattr(getattr(error, "response", None), "status_code", None) == 404
            if not absent and not isinstance(error, self._errors.OfflineModeIsEnabled):
                failure = self.failure(f"the list of {inside}/", error)
                warnings.warn(f"{failure}. Only the files that are in the cache are read", stacklevel=2)
            return Folder(self._snapshot).names(inside) if self._snapshot else []

    @property
    def refusal(self) -> BaseException | None:
        """The error that the Hub answered with, if it was reached at all."""
        return self.cause.__cause__ if self.cause and _status(self.cause) else None

    def failure(self, file: str, reason: object) -> OSError:
        return OSError(f"cannot get {file} of {self.model!r} from the Hub: {' '.join(str(reason).split())}")

    def not_found(self, reason: str) -> FileNotFoundError:
        return FileNotFoundError(
            f"{self.model!r} is not a file, a folder or the name of an encoding, {reason}"
        )
