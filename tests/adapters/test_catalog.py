import os

import duckdb
import pytest

from paddock.adapters.warehouse.catalog import Catalog


def listed(db):
    return [name.rpartition("/")[2] for name in db.sql("SELECT files FROM paddock.catalog()").fetchall()[0][0]]


def test_a_reader_who_is_still_opening_the_catalog_finds_its_file_unchanged_by_the_next_one(tmp_path):
    (catalog := Catalog(tmp_path, [], [])).write(["t/p/first"])
    opening = catalog.file.resolve()
    before = opening.read_bytes()
    os.utime(opening, (0, 0))
    catalog.write(["t/p/second"])
    assert opening.read_bytes() == before != catalog.file.read_bytes()


def test_a_replaced_catalog_is_deleted_after_a_while_and_an_open_session_keeps_its_view(tmp_path):
    (catalog := Catalog(tmp_path, [], [])).write(["t/p/first"])
    first = catalog.file.resolve()
    with duckdb.connect(catalog.file, read_only=True) as db:
        catalog.write(["t/p/second"])
        os.utime(first, (0, 0))
        catalog.write(["t/p/third"])
        assert not first.parent.exists() and listed(db) == ["first"]
    with duckdb.connect(catalog.file, read_only=True) as db:
        assert listed(db) == ["third"] and db.sql("SELECT current_database()").fetchall() == [("warehouse",)]


def test_a_catalog_that_is_a_plain_file_is_replaced_like_any_other(tmp_path):
    (catalog := Catalog(tmp_path, [], [])).write(["t/p/first"])
    catalog.file.resolve().replace(catalog.file)
    catalog.write(["t/p/second"])
    with duckdb.connect(catalog.file, read_only=True) as db:
        assert listed(db) == ["second"]
    assert len(list(tmp_path.glob("catalogs/*"))) == 1


def test_failed_writes_do_not_pile_up_and_spare_the_last_catalog_and_a_users_own_folder(tmp_path, monkeypatch):
    (catalog := Catalog(tmp_path, [], [])).write(["t/p/first"])
    (own := tmp_path / "catalogs" / "mine").mkdir()
    monkeypatch.setattr("paddock.adapters.warehouse.catalog._OPENING_S", -1)
    for _ in range(3):
        with pytest.raises(duckdb.Error):
            catalog.write(["t/p/\ud800"])
    assert own.exists() and len(list(tmp_path.glob("catalogs/*"))) == 3
    with duckdb.connect(catalog.file, read_only=True) as db:
        assert listed(db) == ["first"]
