"""The types that every other folder shares: options, settings, failures, an exchange and the case context."""
