from tests.support.http_server import server
from tests.support.vocabulary_fixtures import load

__all__ = ["load", "server"]
