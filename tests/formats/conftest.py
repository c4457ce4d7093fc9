from tests.support.vocabulary_fixtures import load

__all__ = ["load"]
