"""MNIST's four files, with six small images."""

import gzip
import struct

import numpy as np

from samples import patterns


def write_idx(folder, opener=gzip.open):
    folder.mkdir(parents=True)
    for split in ("train", "t10k"):
        arrays = {"images-idx3": patterns(6, 0), "labels-idx1": np.arange(6, dtype="u1") % 2}
        for name, array in arrays.items():
            suffix = ".gz" if opener is gzip.open else ""
            with opener(folder / f"{split}-{name}-ubyte{suffix}", "wb") as file:
                file.write(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape))
                file.write(array.tobytes())
    return folder
