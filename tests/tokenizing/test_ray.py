"""A real Ray on this machine. It runs in a process of its own, and ends with it."""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import fastbpe
from fastbpe._shards import store
from fastbpe._tokenizing import ray_tasks
from tests.support import encodings, vocabularies
from tests.support.shards import content, documents, expected, remote_content, tokenize, write_lines
from tests.support.wheels import CACHE

OPTIONS = {"shard_size": 40_000, "validation": 0.1}
RECORDS = {**OPTIONS, "shuffle": True, "provenance": True, "validation_by": "content"}


def run(*arguments):
    root = str(Path(__file__).parents[2])
    # Short, since Ray puts sockets in it.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as scratch:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
        environment |= {"RAY_TMPDIR": scratch, "RAY_ENABLE_AUTO_CONNECT": "0", "PYTHONPATH": root}
        environment |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_DATA_USAGE_DISABLED": "1"}
        environment |= {"HOME": scratch, "FASTBPE_TEST_CACHE": str(CACHE)}  # Ray writes to the home folder
        done = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600
        )
    assert done.returncode == 0, done.stderr
    return done


def test_the_command_starts_a_local_ray(text, out, tmp_path):
    tokenize(text, tmp_path / "here", format="llmc", **OPTIONS)
    options = ["--format", "llmc", "--shard-size", "40k", "--validation", "0.1", "--ray", "local"]
    done = run("-m", "fastbpe", "tokenize", "-e", vocabularies.path("gpt2"), text, "-o", out, *options)
    assert done.stdout.count("\n") == 1
    assert content(out) == content(tmp_path / "here")


@pytest.mark.parametrize("gone", ["start_api_server", "ENABLE_RAY_CLUSTER"])
def test_a_ray_that_cannot_be_kept_local_is_not_started(text, out, monkeypatch, gone):
    """Against a stand-in, so that nothing starts even if the check breaks."""
    node, constants = SimpleNamespace(start_api_server=None), SimpleNamespace(ENABLE_RAY_CLUSTER=True)
    delattr(node if hasattr(node, gone) else constants, gone)
    started = []
    ray = SimpleNamespace(
        __version__="9.0",
        _private=SimpleNamespace(node=SimpleNamespace(Node=node), ray_constants=constants),
        is_initialized=lambda: False,
        init=lambda *arguments, **options: started.append(arguments),
        shutdown=lambda: None,
    )
    monkeypatch.setitem(sys.modules, "ray", ray)
    with pytest.raises(ConnectionError, match=f"cannot keep Ray 9.0 to this machine.*{gone}"):
        tokenize(text, out, ray="local")
    assert (started, content(out)) == ([], {})


def test_killed_workers_an_address_errors_and_ray_data(text, tmp_path, s3):
    tokenize(text, tmp_path / "records", **RECORDS)
    s3.put_folder(text.parent, "in/")
    tokenize(text, tmp_path / "here", **OPTIONS)
    run(
        "-c",
        f"from tests.tokenizing.test_ray import on_a_cluster; on_a_cluster({str(tmp_path)!r}, {s3.url!r})",
    )
    assert remote_content(f"{s3.url}/out") == content(tmp_path / "records")
    assert sorted(path.name for path in tmp_path.glob("died-*")) == ["died-part_000003", "died-train_000001"]
    assert content(tmp_path / "killed") == content(tmp_path / "address") == content(tmp_path / "here")


def dying(task, folder, victim):
    """The task; but the first worker to have begun a certain file is killed there and then."""

    def call(*arguments):
        def write_and_die(file, data):
            write(file, data)
            if victim in file.name and not (mark := folder / f"died-{victim}").exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        write = store.write_all
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(store, "write_all", write_and_die)
            return task(*arguments)

    return call


def on_a_cluster(folder, url):
    import ray  # before fastbpe has set Ray's environment

    assert (sys.platform == "linux") == ray._private.ray_constants.ENABLE_RAY_CLUSTER
    folder = Path(folder)
    text = folder / "in" / "text.jsonl"
    with ray_tasks.connected("local", 2):
        assert ray.util.get_node_ip_address() == "127.0.0.1"
        assert "dashboard" not in ray._private.worker._global_node.all_processes

        address = ray.get_runtime_context().gcs_address
        command = ["-m", "fastbpe", "tokenize", "-e", vocabularies.path("gpt2"), text, "--ray", address]
        options = ["-o", folder / "address", "--shard-size", "40k", "--validation", "0.1"]
        subprocess.run([sys.executable, *command, *options], check=True)

        run_tasks, victims = ray_tasks.run, {"_write_part": "part_000003", "write_shard": "train_000001"}
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(
                ray_tasks,
                "run",
                lambda ray, parts, task, *rest: run_tasks(
                    ray, parts, dying(task, folder, victims[task.func.__name__]), *rest
                ),
            )
            tokenize(text, folder / "killed", ray=address, **OPTIONS)

        # Neither the input nor the output is on a file system.
        tokenize(f"{url}/in", f"{url}/out", ray=address, **RECORDS)

        with pytest.raises(ValueError, match=r"^\S*short\.jsonl, line 1: no field 'body'"):
            tokenize(write_lines(folder / "short.jsonl", ["a"]), folder / "bad", ray=address, field="body")

        import pyarrow as pa
        import ray.data

        dataset = ray.data.from_arrow(pa.table({"text": documents()}))
        encode = fastbpe.ArrowEncoder(encodings.real("gpt2"))
        rows = dataset.map_batches(encode, batch_format="pyarrow").take_all()
        assert [list(row["input_ids"]) for row in rows] == expected()
