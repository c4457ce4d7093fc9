from tests.support.shard_fixtures import no_waiting_for_the_disk, out, text

__all__ = ["no_waiting_for_the_disk", "out", "text"]
