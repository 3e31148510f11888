"""Suites by id: the two built in, and those that users register."""

from forge_lcdl.suites.registry import get_suite, list_suite_ids, load_suite, register_suite

__all__ = ["get_suite", "list_suite_ids", "load_suite", "register_suite"]
