"""Extraction of ZIP files to temporary directories."""

import atexit
import shutil
import tempfile
import zipfile
import zlib
from pathlib import Path


def extract_zip(path: Path, encoding: str = "utf-8") -> Path:
    """Extract a ZIP file to a temporary directory that is deleted when the process exits.

    Returns that directory, or its only entry if that is a directory. `encoding` applies to the
    member names that the archive does not flag as UTF-8.
    """
    directory = Path(tempfile.mkdtemp(suffix=f"-{path.name[-40:]}"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    try:
        with zipfile.ZipFile(path, metadata_encoding=encoding) as file:
            if (
                sum(member.file_size for member in file.infolist())
                > shutil.disk_usage(directory).free
            ):
                raise ValueError(
                    f"Cannot unpack {path}: {directory.parent} has insufficient free space."
                )
            file.extractall(directory)
    except UnicodeError:
        raise ValueError(
            f"The names in {path} are not {encoding.upper()}. Specify their encoding with "
            "--encoding (gb18030 for an archive from Chinese Windows)."
        ) from None
    except (zipfile.BadZipFile, zlib.error, RuntimeError, EOFError, LookupError) as error:
        raise ValueError(f"Cannot unpack {path}: {error}") from None
    entries = [entry for entry in directory.iterdir() if entry.name != "__MACOSX"]
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else directory
