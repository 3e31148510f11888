"""From rows to figures and verdicts. Nothing here reads a file or asks a model."""
