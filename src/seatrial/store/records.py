"""Small JSON values by kind and key: a judge's cached replies, a forwarder's place in the chunks."""

import json
from typing import Any

from seatrial.store.database import Database


class Records:
    def __init__(self, database: Database) -> None:
        self._db = database

    def get(self, kind: str, key: str, default: Any = None) -> Any:
        found = self._db.run("SELECT body FROM records WHERE kind = ? AND key = ?", kind, key)
        return json.loads(found[0][0]) if found else default

    def put(self, kind: str, key: str, value: Any) -> None:
        self._db.run("INSERT OR REPLACE INTO records VALUES (?, ?, ?)", kind, key, json.dumps(value))

    def claim(self, kind: str, key: str, value: Any = True) -> bool:
        """Writes a record only if there is none. Of all who try, in any process, one gets True."""
        sql = "INSERT OR IGNORE INTO records VALUES (?, ?, ?) RETURNING 1"
        return bool(self._db.run(sql, kind, key, json.dumps(value)))

    def remove(self, kind: str, key: str) -> None:
        self._db.run("DELETE FROM records WHERE kind = ? AND key = ?", kind, key)

    def all(self, kind: str) -> dict[str, Any]:
        """In the order of their keys."""
        found = self._db.run("SELECT key, body FROM records WHERE kind = ? ORDER BY key", kind)
        return {key: json.loads(body) for key, body in found}
