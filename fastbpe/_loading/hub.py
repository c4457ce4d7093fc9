"""A model on the Hugging Face Hub, seen as a folder."""

from __future__ import annotations

import re

_FILE_SUFFIXES = (".json", ".tiktoken", ".fastbpe", ".model", ".txt", ".bpe")


def is_model_id(text: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text, re.ASCII)) and not text.endswith(_FILE_SUFFIXES)


class Repository:
    def __init__(self, model: str, revision: str | None = None) -> None:
        self.model = model
        self.revision = revision
        # Files that the cache knows nothing of, with the Hub out of reach: they may or may not exist.
        self.unknown: list[str] = []
        self.cause: Exception | None = None

    def find(self, file: str) -> str | None:
        """The path of a file in huggingface_hub's cache, or None if it is not to be had."""
        from huggingface_hub import hf_hub_download, try_to_load_from_cache
        from huggingface_hub.utils import (  # type: ignore[attr-defined]
            EntryNotFoundError,
            GatedRepoError,
            HfHubHTTPError,
            HFValidationError,
            LocalEntryNotFoundError,
            RepositoryNotFoundError,
            RevisionNotFoundError,
        )

        model, revision = self.model, self.revision
        try:
            # Wait for a network that is down only once.
            return hf_hub_download(model, file, revision=revision, local_files_only=self.cause is not None)
        except LocalEntryNotFoundError as error:
            self.cause = self.cause or error
            if try_to_load_from_cache(model, file, revision=revision) is None:
                self.unknown.append(file)
            return None
        except EntryNotFoundError:
            return None
        except GatedRepoError as error:
            raise PermissionError(f"{model!r} is gated: ask for access, and set HF_TOKEN") from error
        except RevisionNotFoundError as error:
            raise FileNotFoundError(f"the Hub has no revision {revision!r} of {model!r}") from error
        except (RepositoryNotFoundError, HFValidationError) as error:
            raise self.not_found("nor a model on the Hub (for a private one, set HF_TOKEN)") from error
        except HfHubHTTPError as error:
            reason = " ".join(str(error).split())
            raise OSError(f"cannot get {file} of {model!r} from the Hub: {reason}") from error

    def not_found(self, reason: str) -> FileNotFoundError:
        return FileNotFoundError(
            f"{self.model!r} is not a file, a folder or the name of an encoding, {reason}"
        )
