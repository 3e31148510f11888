"""Recordings: the files in which live replies are saved, and from which they are replayed."""
