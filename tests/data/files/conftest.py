from tests.jobs.conftest import pieces, write

__all__ = ["pieces", "write"]
