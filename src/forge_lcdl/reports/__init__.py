"""A suite's result for people: as terminal text, Markdown or an HTML page."""
