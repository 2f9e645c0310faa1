"""Write files in one step, so that a killed run or a full disk leaves no part of one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A file to write, which then replaces ``path``. It has the same name, for pandas to read."""
    target = path.resolve()
    # A device or a pipe, such as /dev/null, is written to and never replaced.
    if target.exists() and not target.is_file():
        yield path
        return
    with TemporaryDirectory(prefix='.star-', dir=target.parent) as folder:
        yield (draft := Path(folder, path.name))
        draft.replace(target)


def replace_file(path: Path, text: str) -> None:
    with draft_of(path) as draft:
        draft.write_text(text, encoding='utf-8')
