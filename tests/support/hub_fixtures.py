"""Model folders, on disk and on a Hub that the local server plays."""

import hashlib
import json
from functools import partial

import huggingface_hub
import pytest

from tests.support import small_vocabularies, vocabularies


def _encoded(content):
    return content if isinstance(content, bytes) else json.dumps(content).encode()


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(_encoded(content))
    return folder


def pair(name=None):
    """A vocab.json and merges.txt: the small ones, or those of a real vocabulary."""
    model = (
        json.loads(vocabularies.path(name).read_bytes()) if name else small_vocabularies.tokenizer_json()
    )["model"]
    return {
        "vocab.json": model["vocab"],
        "merges.txt": "\n".join(["#version: 0.2", *model["merges"], ""]).encode(),
    }


def _commit_of(revision):
    return hashlib.sha1(revision.encode()).hexdigest()


@pytest.fixture
def hub(server, monkeypatch, tmp_path):
    """Points huggingface_hub at the local server and an empty cache; gives a function that adds a model.

    A file whose content is a number is answered with that status.
    """

    def publish(model, files, revision="main"):
        answer = server.RequestHandlerClass.answer
        folders = {}
        for name, content in files.items():
            data = _encoded(content)
            headers = {"ETag": hashlib.sha256(data).hexdigest(), "X-Repo-Commit": _commit_of(revision)}
            reply = {"status": 200, "body": data, "headers": headers}
            reply = {"status": content} if isinstance(content, int) else reply
            server.routes[f"/{model}/resolve/{revision}/{name}"] = partial(answer, **reply)
            entry = {"type": "file", "path": name, "size": len(data), "oid": headers["ETag"]}
            folders.setdefault(name.rpartition("/")[0], []).append(entry)
        for folder, entries in folders.items():
            address = f"/api/models/{model}/tree/{revision}/{folder}".rstrip("/")
            listing = partial(answer, status=200, body=_encoded(entries))
            server.routes[f"{address}?recursive=false&expand=false"] = listing

    def otherwise(handler):
        model, _, rest = handler.path.partition("/resolve/")
        if not any(path.startswith(f"{model}/") for path in server.routes):
            code = "GatedRepo" if "gated" in model else "RepoNotFound"
        else:
            code = "EntryNotFound" if rest.startswith(("main/", "v2/")) else "RevisionNotFound"
        handler.answer(404, headers={"X-Error-Code": code, "X-Repo-Commit": _commit_of(rest.split("/")[0])})

    server.otherwise = otherwise
    download = partial(huggingface_hub.hf_hub_download, endpoint=server.url, token=False)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    api = huggingface_hub.HfApi(endpoint=server.url, token=False)
    monkeypatch.setattr(huggingface_hub, "list_repo_tree", api.list_repo_tree)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr("huggingface_hub.utils._http.time.sleep", lambda seconds: None)  # between retries
    return publish
