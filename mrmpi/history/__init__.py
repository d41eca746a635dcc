"""Past runs: find them, load them into SQLite, and show where their time went."""
