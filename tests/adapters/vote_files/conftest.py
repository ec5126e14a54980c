import duckdb
import pytest

from paddock.adapters.vote_files import read_votes
from paddock.domain.errors import Refused


class Reading:
    """Saves some content as a file, and reads it."""

    def __init__(self, folder):
        self.folder = folder
        self.target = folder / "out" / "votes.parquet"

    def __call__(self, content, name="votes.csv", **options):
        source = self.folder / name
        if content is not None:
            source.write_bytes(content.encode() if isinstance(content, str) else content)
        return read_votes(source, self.target, **options)

    def rows(self, columns="*"):
        with duckdb.connect() as db:
            return db.execute(f"SELECT {columns} FROM read_parquet(?)", [str(self.target)]).fetchall()

    def column(self, name):
        return [value for (value,) in self.rows(name)]

    def refusal(self, content, name="votes.csv", **options):
        with pytest.raises(Refused) as caught:
            self(content, name, **options)
        assert not list(self.target.parent.glob("*"))
        return str(caught.value)


@pytest.fixture
def read(tmp_path):
    return Reading(tmp_path)
