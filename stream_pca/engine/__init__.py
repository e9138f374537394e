"""Deterministic stream processing: decoded rows in, records and snapshots out. No I/O, no clock."""
