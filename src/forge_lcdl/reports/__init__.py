"""Write a suite's result as JSON, terminal text, Markdown or an HTML page, and read the JSON back."""
