"""Report mistakes in flags, files or settings, which stop a run before any call."""

from forge_lcdl._util.text import one_line


class SetupError(ValueError):
    """Report a mistake in flags, files or settings. The message names the cause, with a line for each mistake."""


class Mistakes:
    """Gather mistakes, so that a user sees several at once."""

    SHOWN = 20

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    def add(self, where: str, cause: str) -> None:
        """Note a mistake. Raises SetupError as soon as there are more than can be shown."""
        line = one_line(f"{where}: {cause}", 600)
        if line not in self._lines and len(self._lines) == self.SHOWN:
            raise self.ending_in(SetupError("(stopped here; there are more)"))
        self._lines[line] = None

    def ending_in(self, error: SetupError) -> SetupError:
        """Build an error that lists the mistakes so far, followed by the one that stopped the checking."""
        lines = [*self._lines, *str(error).split("\n")]
        without_repeats = dict.fromkeys(lines)
        return SetupError("\n".join(without_repeats))

    def raise_if_any(self) -> None:
        """Raise one SetupError that lists the mistakes, if there are any."""
        if self._lines:
            raise SetupError("\n".join(self._lines))
