"""Atomic writes, the disk cache, the controller file format and its migrations."""
