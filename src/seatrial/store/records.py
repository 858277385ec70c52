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

    def all(self, kind: str) -> dict[str, Any]:
        """In the order of their keys."""
        found = self._db.run("SELECT key, body FROM records WHERE kind = ? ORDER BY key", kind)
        return {key: json.loads(body) for key, body in found}
