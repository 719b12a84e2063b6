"""Scratch data that a library must open by its path, and that a killed process does not leave."""

import os
import shutil
import sys
import tempfile
import weakref

from streamhik.files.atomic import abandoned_drafts, draft_name
from streamhik.runtime.errors import StreamhikError


class TemporaryFolder:
    """Removed with its last user. After a kill, the next one made beside it removes it."""

    def __init__(self, parent: str | None) -> None:
        if parent is not None and not os.path.isdir(parent):
            raise StreamhikError(f"there is no scratch folder {parent}")
        stem = os.path.join(os.path.abspath(parent or tempfile.gettempdir()), "streamhik")
        for abandoned in abandoned_drafts(stem):
            shutil.rmtree(abandoned, ignore_errors=True)
        self.path = draft_name(stem)
        os.mkdir(self.path, 0o700)
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class TemporaryPath:
    """The path of a private file. On Linux it has no name, so it ends with the process."""

    def __init__(self, parent: str | None) -> None:
        self.folder = parent or tempfile.gettempdir()
        os.makedirs(self.folder, exist_ok=True)
        if sys.platform == "linux":
            file = tempfile.TemporaryFile(prefix="streamhik-", dir=self.folder)  # noqa: SIM115
            weakref.finalize(self, file.close)
            self.path = f"/proc/self/fd/{file.fileno()}"
        else:
            self._holder = TemporaryFolder(self.folder)
            self.path = os.path.join(self._holder.path, "copy")
