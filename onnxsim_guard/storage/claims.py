"""Which models in a folder depend on which side files."""

from collections import defaultdict
from collections.abc import Callable
from contextvars import ContextVar
from pathlib import Path

from onnxsim_guard.storage import formats
from onnxsim_guard.storage.links import entry, real
from onnxsim_guard.storage.reading import side_files_named_by
from onnxsim_guard.storage.staging import is_staged

# The models beside a side file that use it. None if its folder cannot be listed.
Lookup = Callable[[Path], set[Path] | None]
# A run that writes many models sets this, so that they share one `Claims`.
shared_lookup: ContextVar[Lookup | None] = ContextVar("shared_lookup", default=None)


class Claims:
    """Each folder is read once, when it is first asked about."""

    def __init__(self) -> None:
        self._folders: set[Path] = set()
        self._side_files: dict[Path, set[Path]] = {}
        self._users: defaultdict[Path, set[Path]] = defaultdict(set)

    def users_of(self, side_file: Path) -> set[Path] | None:
        side_file = entry(side_file)
        if side_file.parent not in self._folders:
            try:
                paths = list(side_file.parent.iterdir())
            except OSError:
                return None
            self._folders.add(side_file.parent)
            for path in paths:
                self.reread(path)
        return set(map(real, self._users[side_file]))

    def reread(self, path: Path) -> None:
        """Call this when the file is replaced. A model may have any name, so any that starts as one does is read."""
        path = entry(path)
        if path.parent not in self._folders:
            return
        for side_file in self._side_files.pop(path, ()):
            self._users[side_file].discard(path)
        if formats.may_be_model(path) and not is_staged(path):
            self._side_files[path] = set(map(entry, side_files_named_by(path)))
            for side_file in self._side_files[path]:
                self._users[side_file].add(path)
