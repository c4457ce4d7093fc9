from tests.support.http_server import server
from tests.support.hub_fixtures import hub
from tests.support.vocabulary_fixtures import load

__all__ = ["hub", "load", "server"]
