from tests.support.shard_fixtures import no_waiting_for_the_disk, out, text
from tests.support.stores import s3, store, web

__all__ = ["no_waiting_for_the_disk", "out", "s3", "store", "text", "web"]
