"""Turn rows and facts into figures and verdicts. Nothing here reads a file or asks a model.

Start at `summary.py`, which works out the figures, and go on to `evidence.py`, which judges them.
"""
