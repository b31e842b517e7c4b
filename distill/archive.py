"""Named arrays in a versioned `.npz` file, which NumPy alone can open."""

import zipfile
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from nlrl.experiment.errors import UserError
from nlrl.experiment.files import replacing


def save_arrays(path: Path, version: int, arrays: Mapping[str, Any]) -> None:
    """With `version` among them, as `format_version`."""
    # `np.savez_compressed` has no setting for the level, and its own takes several times as long.
    with (
        replacing(path) as file,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        for name, array in {"format_version": version, **arrays}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def load_arrays(path: Path, version: int, required: Collection[str]) -> dict[str, np.ndarray]:
    """The arrays in a file that is no newer than `version` and has those that are `required`."""
    damaged = UserError(f"{path} is damaged or of another kind. Delete it and run again.")
    with path.open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = dict(archive)
            is_too_new = int(arrays.pop("format_version")) > version
        except Exception:  # A changed byte can raise almost any kind, in zipfile or in NumPy.
            raise damaged from None
    if is_too_new:
        raise UserError(f"{path} comes from a later release. Upgrade nlrl-distill.")
    if not arrays.keys() >= set(required):
        raise damaged
    return arrays
