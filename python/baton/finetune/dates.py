"""The date for chat templates that write today's. A run keeps its first, to resume on the same data."""

from contextlib import suppress
from datetime import datetime
from functools import cached_property
from pathlib import Path

from baton.error import Error


class RunDate:
    """Without a folder to keep it in, it is simply now."""

    def __init__(self, out: Path | None = None) -> None:
        self.file = out / "chat_template_date.txt" if out else None

    @cached_property
    def moment(self) -> datetime:
        now = datetime.now().replace(microsecond=0)
        if self.file is None:
            return now
        try:
            self.file.parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError), self.file.open("x") as text:
                text.write(f"{now.isoformat()}\n")
            return datetime.fromisoformat(self.file.read_text().strip())
        except (OSError, ValueError) as error:
            raise Error(
                f"cannot keep the chat template's date in {self.file}: {error}",
                "remove that file, or pass another --out",
            ) from error

    def __call__(self, pattern: str) -> str:
        return self.moment.strftime(pattern)
