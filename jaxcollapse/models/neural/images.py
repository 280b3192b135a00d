"""A convolutional variational autoencoder on a set of images."""

import gzip
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from PIL import Image, ImageOps

from jaxcollapse.models.neural.base import Data, Network, NeuralModel, data_from, with_default
from jaxcollapse.parameters import option, whole

_SIDE = 64
"""Pictures from a folder are cropped and shrunk to at most this, the paper's size."""
_MOST_PIXELS = 256


def _read(path: Path) -> Data:
    if path.is_dir():
        return _from_array(_read_folder(path))
    if path.suffix.lower() == ".npy":
        return _from_array(np.load(path, mmap_mode="r"))
    stored = (
        gzip.decompress(path.read_bytes()) if path.suffix.lower() == ".gz" else path.read_bytes()
    )
    if stored[:4] != b"\0\0\x08\x03":
        raise ValueError(f"data must be a .npy array, an IDX image file or a folder, got {path}")
    shape = np.frombuffer(stored, ">u4", 3, offset=4)
    if len(stored) != 16 + shape.prod(dtype=int):
        raise ValueError(f"{path} is cut short: it should hold {shape[0]:,} images")
    return _from_array(np.frombuffer(stored, np.uint8, offset=16).reshape(shape))


def _read_folder(folder: Path) -> np.ndarray:
    suffixes = Image.registered_extensions()
    files = [file for file in sorted(folder.rglob("[!.]*")) if file.suffix.lower() in suffixes]
    if not files:
        raise ValueError(f"{folder} holds no images")
    with Image.open(files[0]) as first:
        size = first.size if max(first.size) <= _SIDE else (_SIDE, _SIDE)

    def pixels(file: Path) -> np.ndarray:
        with Image.open(file) as image:
            if image.mode[0] in "IF":
                raise ValueError(f"{file} must have 8 bits a channel, got mode {image.mode}")
            return np.asarray(ImageOps.fit(ImageOps.exif_transpose(image).convert("RGB"), size))

    images = np.array([pixels(file) for file in files])
    return images[..., :1] if (images == images[..., :1]).all() else images


def _from_array(images: Any) -> Data:
    images = np.asarray(images)
    images = images[..., None] if images.ndim == 3 else images
    if images.ndim != 4 or images.shape[3] > 4 or not 0 < max(images.shape[1:3]) <= _MOST_PIXELS:
        raise ValueError(
            "images must be shaped (count, height, width) or (count, height, width, channels), "
            f"with at most {_MOST_PIXELS} pixels a side and 4 channels; got {images.shape}"
        )
    least, most = images.min(), images.max()
    if not 0 <= least <= most <= 255:
        raise ValueError(f"pixels must lie from 0 to 1 or from 0 to 255, got {least} to {most}")
    if images.dtype != np.uint8 or most <= 1:
        images = np.round(images * (255.0 if most <= 1 else 1.0)).astype(np.uint8)
    return Data.split(images)


class VAE(NeuralModel):
    """A convolutional VAE. Its samples are decoder means, as 8-bit images.

    `test_loss` is the negative ELBO in nats an image. `diversity` is the samples' pixel variance
    over that of real images.
    """

    metrics = ("test_loss", "diversity")

    data: Any = option(
        None, data_from(_read, _from_array), "A .npy array, an IDX file or a folder of images."
    )
    samples: int = with_default("samples", 10_000)
    epochs: int = with_default("epochs", 5)
    batch_size: int = with_default("batch_size", 64)
    channels: int = option(16, whole(1, 1024), "Channels of the first convolution.")
    latent: int = option(16, whole(1, 4096), "The size of the latent code.")

    def build(self, key: Array) -> Network:
        from jaxcollapse.models.neural.autoencoder import Autoencoder

        return Autoencoder(self.data.train.shape[1:], self.channels, self.latent, key)

    def diagnose(self, samples: Any, real: Any) -> dict[str, float]:
        return {"diversity": samples.var(0).sum() / real.var(0).sum()}

    def exhibit(self, network: Any, samples: Any, real: Any, stem: Path) -> None:
        _save_grid(samples[:64], f"{stem}-samples.png")
        if hasattr(network, "reconstruct"):
            pairs = np.stack([real[:32], jax.vmap(network.reconstruct)(real[:32])], axis=1)
            _save_grid(pairs.reshape(-1, *real.shape[1:]), f"{stem}-reconstructions.png")


def _save_grid(images: np.ndarray, file: str) -> None:
    padded = np.pad(images, [(0, -len(images) % 8), (0, 0), (0, 0), (0, 0)])
    grid = np.vstack([np.hstack(row) for row in padded.reshape(-1, 8, *images.shape[1:])])
    Image.fromarray(grid[..., 0] if grid.shape[2] == 1 else grid).save(file)
