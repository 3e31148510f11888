"""Asking a model: a `Request` goes to a `Client`, which fakes, replays or sends it. Nothing here knows of pytest."""
