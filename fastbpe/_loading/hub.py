"""A model on the Hugging Face Hub, seen as a folder."""

from __future__ import annotations

import re

_FILE_SUFFIXES = (".json", ".tiktoken", ".model", ".txt", ".bpe")


def is_model_id(text: str) -> bool:
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", text, re.ASCII)) and not text.endswith(_FILE_SUFFIXES)


def find(model: str, revision: str | None, file: str, *, optional: bool = False) -> str | None:
    """The path of a file in huggingface_hub's cache, or None if the model has no such file.

    Offline, a file that was never asked for may or may not exist. That is an error unless it is `optional`:
    to go on to another of the model's files could give other ids.
    """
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

    nowhere = f"{model!r} is not a file, a folder or the name of an encoding"
    try:
        return hf_hub_download(model, file, revision=revision)
    except LocalEntryNotFoundError as error:
        # Anything but None says that the cache knows the file to be absent.
        if optional or try_to_load_from_cache(model, file, revision=revision) is not None:
            return None
        raise FileNotFoundError(
            f"{nowhere}, and the Hub is out of reach or refuses it, with no {file} of it in the cache. "
            f"To work offline, copy that file and tokenizer_config.json to a folder, and load the folder"
        ) from error
    except EntryNotFoundError:
        return None
    except GatedRepoError as error:
        raise PermissionError(f"{model!r} is gated: ask for access on the Hub, and set HF_TOKEN") from error
    except RevisionNotFoundError as error:
        raise FileNotFoundError(f"the Hub has no revision {revision!r} of {model!r}") from error
    except (RepositoryNotFoundError, HFValidationError) as error:
        message = f"{nowhere}, nor a model on the Hub (for a private one, set HF_TOKEN)"
        raise FileNotFoundError(message) from error
    except HfHubHTTPError as error:
        raise OSError(
            f"cannot get {file} of {model!r} from the Hub: {' '.join(str(error).split())}"
        ) from error
