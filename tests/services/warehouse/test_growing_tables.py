import subprocess
import sys
from pathlib import Path

from paddock import query
from paddock.adapters.ledger import publication
from paddock.services.warehouse.query import ensure_catalog
from tests.sample_votes import board

WRITERS, TURNS, VOTES = 8, 5, 3
TOTAL = WRITERS * TURNS * VOTES

WRITER = f"""
import sys
from paddock.services.platform import Platform
from paddock.services.warehouse.publish import publish, refresh_ratings
from tests.sample_votes import cast

platform = Platform()
for turn in range({TURNS}):
    cast(platform, "x", "y", "tie", times={VOTES}, voter=f"{{sys.argv[1]}}-{{turn}}")
    publish(platform, "battles") if turn % 2 else refresh_ratings(platform, "default")
"""

# Ids have no gaps, so a missed or doubled row shows in any one read.
READER = f"""
import sys, time, duckdb, paddock

SQL = "SELECT count(*), count(DISTINCT battle_id), coalesce(max(battle_id), 0) FROM battles"

def plain():
    with duckdb.connect(sys.argv[2], read_only=True) as db:
        return db.sql(SQL).fetchall()[0]

seen = [0]
print("reading", flush=True)
while seen[-1] < {TOTAL}:
    rows, distinct, last = plain() if sys.argv[1] == "plain" else paddock.query(SQL).row(0)
    assert seen[-1] <= rows == distinct == last, (seen[-1], rows, distinct, last)
    seen.append(rows)
    time.sleep(0.02)
print(len(set(seen)))
"""


def start(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, cwd=Path(__file__).parents[3], stdout=subprocess.PIPE, text=True)


def test_eight_write_and_compact_while_two_read(platform):
    ensure_catalog(platform)
    readers = [start(READER, kind, platform.home.root / "warehouse.duckdb") for kind in ("plain", "paddock")]
    try:
        assert [reader.stdout.readline() for reader in readers] == ["reading\n"] * 2
        writers = [start(WRITER, number) for number in range(WRITERS)]
        assert [writer.wait(600) for writer in writers] == [0] * WRITERS
        assert [reader.wait(60) for reader in readers] == [0, 0]
    finally:
        for reader in readers:
            reader.kill()
    assert all(int(reader.stdout.read()) > 3 for reader in readers)
    assert query("SELECT count(*) FROM battles GROUP BY voter")[:, 0].to_list() == [VOTES] * WRITERS * TURNS
    assert board(platform)["x"].num_ties == TOTAL
    with platform.ledger.read() as db:
        files = [file for file in publication.every_file(db) if file.table_name == "battles"]
    assert sum(file.retired_at is None for file in files) < 8 <= sum(file.retired_at is not None for file in files)
