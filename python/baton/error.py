class Error(Exception):
    """A refusal, which has exit status 2 on the command line. `help` says what to do."""

    def __init__(self, message: str, help: str = "") -> None:
        super().__init__(message, help)
        self.message = message
        self.help = help

    def __str__(self) -> str:
        return f"{self.message}\nhelp: {self.help}" if self.help else self.message


def summary_of(error: BaseException) -> str:
    """One line for a message."""
    first_line = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {first_line:.400}"
