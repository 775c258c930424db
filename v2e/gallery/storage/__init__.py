"""The gallery's database: the only package that contains SQL or imports sqlite3."""
