"""Adds 100 orders to shop.db, and marks the oldest unpaid one as paid."""

import sqlite3
from contextlib import closing
from pathlib import Path

NOW = "strftime('%Y-%m-%d %H:%M:%f')"

with closing(sqlite3.connect(Path(__file__).parents[1] / "shop.db")) as shop, shop:
    shop.execute(
        "CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, region TEXT, "
        "amount DECIMAL(10, 2), paid BOOLEAN, updated_at DATETIME)"
    )
    oldest = "SELECT min(id) FROM orders WHERE NOT paid"
    shop.execute(f"UPDATE orders SET paid = true, updated_at = {NOW} WHERE id = ({oldest})")
    orders = [("north" if number % 2 else "south", 10 + number % 20) for number in range(100)]
    shop.executemany(f"INSERT INTO orders VALUES (NULL, ?, ?, false, {NOW})", orders)
