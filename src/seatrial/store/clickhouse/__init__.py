"""The store in ClickHouse, which any number of servers can share."""
