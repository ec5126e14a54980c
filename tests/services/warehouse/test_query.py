import shutil
import subprocess
from datetime import timedelta
from pathlib import Path

import duckdb
import pytest

from paddock import query
from paddock.domain.errors import Refused
from paddock.services.contest.submissions import cancel
from paddock.services.warehouse.publish import publish
from tests.sample_patches import DENIED, FASTER, send, send_and_build
from tests.sample_votes import import_rows
from tests.servers.running import program

DOCUMENTED = (Path(__file__).parents[3] / "examples/queries.sql").read_text().split(";\n")[:-1]


def test_every_table_and_column_has_a_comment(platform):
    views = query("SELECT view_name, comment FROM duckdb_views() WHERE database_name = 'warehouse'")
    columns = query("SELECT table_name, column_name, comment FROM duckdb_columns() WHERE database_name = 'warehouse'")
    assert {"battles", "head_to_head", "latency_profiles"} <= set(views["view_name"]) == set(columns["table_name"])
    assert [row for row in [*views.rows(), *columns.rows()] if not row[-1]] == []


def test_an_analysts_own_duckdb_1_reads_every_view_and_runs_the_documented_queries(platform):
    import_rows(platform, "GPT 4,y,model_a", "GPT 4,y,tie")
    views = query("SELECT view_name FROM duckdb_views() WHERE database_name = 'warehouse'")["view_name"]
    script = ";\n".join([*(f"FROM {name}" for name in views), *DOCUMENTED, "SELECT sum(wins) FROM head_to_head"])
    command = [program("duckdb"), "-readonly", "-bail", "-list", platform.home.root / "warehouse.duckdb"]
    done = subprocess.run(command, input=script, capture_output=True, text=True)
    assert (done.stderr, done.stdout.split()[-1]) == ("", "1")


def test_the_documented_queries_run(platform):
    import_rows(platform, "GPT 4,y,model_a", "GPT 4,y,tie")
    assert len(DOCUMENTED) >= 8
    assert sum(len(query(sql)) > 0 for sql in DOCUMENTED) >= 4


@pytest.mark.parametrize(
    "sql",
    [
        "DELETE FROM battles",
        "DROP VIEW battles",
        "SELECT 1; CREATE TABLE memory.t AS SELECT 1",
        "COPY (SELECT 1) TO '{file}'",
        "EXPLAIN ANALYZE COPY (SELECT 1) TO '{file}'",
        "WITH x AS (SELECT 1) SELECT 1; COPY (PIVOT battles ON outcome) TO '{file}'",
        "WITH é AS (SELECT 'ü'), x AS (/**/ COPY (SELECT 1) TO '{file}' (USE_TMP_FILE false)) FROM x",
        "FROM query('WITH x AS (COPY (SELECT 1) TO ''{file}'' (USE_TMP_FILE false)) FROM x')",
        "ATTACH '{file}.db'",
        "SET enable_external_access = true",
        "FROM read_text('{ledger}')",
        "",
    ],
)
def test_a_query_can_change_nothing_and_read_nothing_else(platform, sql):
    import_rows(platform, "x,y,tie")
    [file] = (platform.home.root / "warehouse/battles").rglob("*.parquet")
    before = file.read_bytes(), sorted(file.parent.iterdir())
    with pytest.raises(Refused):
        query(sql.format(file=file, ledger=platform.ledger.location))
    assert (file.read_bytes(), sorted(file.parent.iterdir())) == before


@pytest.mark.parametrize(
    "sql",
    [
        "SHOW TABLES",
        "DESCRIBE battles",
        "SUMMARIZE battles",
        "/* a */ -- b\nPIVOT battles ON outcome",
        "EXPLAIN (ANALYZE) FROM battles",
    ],
)
def test_duckdbs_own_ways_to_read_work(platform, sql):
    import_rows(platform, "x,y,tie")
    assert len(query(sql)) > 0


def test_names_stay_text_and_parameters_are_values(platform):
    import_rows(platform, "NA,007,model_a", "it's,007,tie")
    frame = query(
        "SELECT a.model_a, b.model_a FROM battles a JOIN battles b USING (model_b) WHERE a.model_a = ?", ["it's"]
    )
    assert sorted(frame.rows()) == [("it's", "NA"), ("it's", "it's")]
    assert query("SELECT DISTINCT model_b FROM battles").item() == "007"


def test_an_interval_is_a_duration(platform):
    assert query('SELECT INTERVAL 90 SECOND AS "a ""b", 1').row(0) == (timedelta(seconds=90), 1)


def test_a_home_that_was_moved_still_answers(platform, tmp_path):
    import_rows(platform, "x,y,tie")
    shutil.move(platform.home.root, moved := tmp_path / "it's [a=b] moved")
    assert query("SELECT count(*) FROM battles", home=moved).item() == 1
    with duckdb.connect(moved / "warehouse.duckdb", read_only=True) as db:
        assert db.sql("SELECT count(*) FROM arena_leaderboard").fetchall() == [(2,)]


def test_rejections_are_counted_by_gate_and_stages_are_timed(contest):
    for data in (DENIED, DENIED + b"\n", b""):
        send_and_build(contest, data)
    cancel(contest, send(contest, FASTER))
    for table in ("submissions", "stage_events"):
        publish(contest, table)
    found = query("SELECT stage, failed_check, submissions FROM rejection_reasons ORDER BY ALL").rows()
    assert found == [("fetched", "size", 1), ("verified", "paths", 2)]
    seconds = query("SELECT seconds FROM stage_durations WHERE submission_id = 'demo-p1' ORDER BY sequence")["seconds"]
    assert seconds[0] is None and len(seconds) == 4 and seconds.min() > 0
