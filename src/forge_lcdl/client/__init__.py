"""Asking a model: a `Call` goes to a `Client`, which fakes, replays or sends it. Nothing here knows of pytest."""
