"""Runs that began under the first release keep their batches, from the start and from its checkpoints."""

import json

import pytest

from tests.support.released_runs import (
    FOLLOWING,
    FROZEN,
    RUNS,
    STOPS,
    checksums,
    in_worker,
    new_packer,
    write_files,
)

RELEASED = json.loads((FROZEN / "checkpoints.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    write_files(folder := tmp_path_factory.mktemp("released"))
    return folder


# A new run trusts the names of files that it does not sample, so it cuts a misnamed one differently.
@pytest.mark.parametrize("name", [name for name in RUNS if name != "a misnamed file"])
def test_a_new_run_gives_the_released_batches(folder, name):
    with in_worker(name):
        packer = new_packer(name, folder)
        packer.set_epoch(1)
        assert checksums(packer, STOPS[-1] + FOLLOWING) == RELEASED[name]["batches"]


@pytest.mark.parametrize("name", RUNS)
def test_released_checkpoints_resume_and_can_be_saved_again(folder, name):
    with in_worker(name):
        first, second = new_packer(name, folder), new_packer(name, folder)
        for state in RELEASED[name]["states"]:
            first.load_state_dict(state)
            assert first.stats == state["stats"]
        found = checksums(first, 2)
        second.load_state_dict(first.state_dict())
        assert found + checksums(second, FOLLOWING - 2) == RELEASED[name]["batches"][STOPS[-1] :]
