"""A model on the Hugging Face Hub, seen as a folder."""

from __future__ import annotations

import re

from fastbpe._util.lazy import require

_FILE_SUFFIXES = (".json", ".tiktoken", ".fastbpe", ".model", ".txt", ".bpe")


def is_model_id(text: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text, re.ASCII)) and not text.endswith(_FILE_SUFFIXES)


class Repository:
    def __init__(self, model: str, revision: str | None = None) -> None:
        self.model = model
        self.revision = revision
        # Files that may or may not exist: the Hub could not be reached, and the cache has no record.
        self.unknown: list[str] = []
        self.cause: Exception | None = None

    def find(self, file: str) -> str | None:
        """The path of a file in huggingface_hub's cache, or None if it is absent or cannot be reached."""
        hub = require("huggingface_hub", None, "loading from the Hub")
        errors = require("huggingface_hub.utils", None, "loading from the Hub")
        model, revision = self.model, self.revision
        try:
            # After one network failure, use only the cache: each further attempt would time out too.
            offline = self.cause is not None
            return str(hub.hf_hub_download(model, file, revision=revision, local_files_only=offline))
        except errors.LocalEntryNotFoundError as error:
            self.cause = self.cause or error
            if hub.try_to_load_from_cache(model, file, revision=revision) is None:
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
            reason = " ".join(str(error).split())
            raise OSError(f"cannot get {file} of {model!r} from the Hub: {reason}") from error

    def not_found(self, reason: str) -> FileNotFoundError:
        return FileNotFoundError(
            f"{self.model!r} is not a file, a folder or the name of an encoding, {reason}"
        )
