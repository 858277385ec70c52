"""The store as one SQLite file, which several processes can share."""
