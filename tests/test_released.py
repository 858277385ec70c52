"""What each release offered is still there, and what it stored still opens. releasing.py records a release."""

import json
import zipfile
from pathlib import Path

import pytest
from releasing import RELEASED, surface

from seatrial.store import Store

each_release = pytest.mark.parametrize("release", sorted(RELEASED.iterdir()), ids=lambda path: path.name)


def as_before(now, before):
    """What is there now, without the keys that were added since."""
    if isinstance(now, dict) and isinstance(before, dict):
        return {key: as_before(now[key], value) for key, value in before.items() if key in now}
    if isinstance(now, list) and isinstance(before, list) and len(now) == len(before):
        return list(map(as_before, now, before))
    return pytest.approx(now) if isinstance(now, float) else now


def unpack(release):
    with zipfile.ZipFile(release / "files.zip") as files:
        files.extractall()
    return json.loads(Path("answers.json").read_text())


def assert_whole(project, answers, store):
    now = {command: project(*command.split(), "--json", "--store", store).json for command in answers}
    assert as_before(now, answers) == answers
    with Store(store) as opened:
        assert [(label.value, label.author) for label in opened.all_labels()] == [("pass", "ann")]


@each_release
def test_nothing_public_has_gone(release):
    assert set((release / "surface.txt").read_text().splitlines()) - surface() == set()


@each_release
def test_its_sqlite_store_opens_whole(project, release):
    assert_whole(project, unpack(release), ".seatrial/store.db")


@each_release
def test_its_clickhouse_store_opens_whole(project, release, clickhouse):
    answers, address = unpack(release), clickhouse.served()
    database = address.rpartition("/")[2]
    clickhouse.sql(f"CREATE DATABASE {database}")
    for path in Path("clickhouse").absolute().glob("*.sql"):
        clickhouse.sql(path.read_text().replace("$database", database))
        clickhouse.sql(f"INSERT INTO {database}.{path.stem} FROM INFILE '{path.with_suffix('.native')}' FORMAT Native")
    assert_whole(project, answers, address)


@each_release
def test_its_export_is_imported_whole(project, release):
    answers = unpack(release)
    assert project("import", "export.jsonl", "--store", "new.db").code == 0
    assert_whole(project, {command: answers[command] for command in answers.keys() - {"keys list"}}, "new.db")


@each_release
def test_its_suite_is_gated_on_its_baseline(project, release):
    unpack(release)
    assert project("run", "--store", "new.db", "--json").json["gate"]["verdict"] == "pass"
    project.write("agent.py", Path("agent.py").read_text().replace('"shipped"', '"vanished"'))
    assert project("run", "--store", "new.db", "--json").json["gate"]["verdict"] == "regressed"
