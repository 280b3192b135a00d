"""A diffusion model of the positions of a molecule's heavy atoms, given its graph."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax import Array

from jaxcollapse.extras import require
from jaxcollapse.models.neural.base import Data, Network, NeuralModel, data_from, with_default
from jaxcollapse.parameters import option, whole

MOST_ATOMS = 128
FARTHEST = 7
_BONDS = ("SINGLE", "DOUBLE", "TRIPLE", "AROMATIC")
RELATIONS = len(_BONDS) + FARTHEST + 1


class Conformer(NamedTuple):
    """Padded to the size of the largest molecule."""

    elements: Any
    """Atomic numbers; 0 marks padding."""
    relations: Any
    """For each pair: 0 for none, 1 to 4 for a kind of bond, then 3 + the bonds between them."""
    positions: Any


def _read(path: Path) -> Data:
    """All the conformers of one molecule fall on the same side of the split."""
    chem = require("rdkit.Chem", "molecules")
    with require("rdkit.rdBase", "molecules").BlockLogs(), path.open("rb") as file:
        records = list(chem.ForwardSDMolSupplier(file))
    for number, record in enumerate(records, 1):
        if record is None or not record.GetNumBonds():
            raise ValueError(f"record {number} of {path} is not an SDF molecule with bonds")
        if record.GetNumAtoms() > MOST_ATOMS:
            raise ValueError(f"record {number} of {path} has more than {MOST_ATOMS} heavy atoms")
    if not any(record.GetConformer().Is3D() for record in records):
        raise ValueError(f"{path} holds no molecules with 3-D coordinates")

    size = max(record.GetNumAtoms() for record in records)
    rows = Conformer(
        np.zeros((len(records), size), np.uint8),
        np.zeros((len(records), size, size), np.uint8),
        np.zeros((len(records), size, 3)),
    )
    for record, elements, relations, positions in zip(records, *rows, strict=True):
        atoms = record.GetNumAtoms()
        elements[:atoms] = [max(atom.GetAtomicNum(), 1) for atom in record.GetAtoms()]
        apart = np.minimum(chem.GetDistanceMatrix(record), FARTHEST)
        relations[:atoms, :atoms] = (apart > 0) * (len(_BONDS) - 1 + apart)
        for bond in record.GetBonds():
            ends, kind = [bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()], str(bond.GetBondType())
            relations[ends, ends[::-1]] = 1 + (_BONDS.index(kind) if kind in _BONDS else 0)
        coordinates = record.GetConformer().GetPositions()
        positions[:atoms] = coordinates - coordinates.mean(0)
    graphs = [chem.MolToSmiles(record, isomericSmiles=False) for record in records]
    return Data.split(rows, np.unique(graphs, return_inverse=True)[1])


def write_conformers(path: Path, molecules: int, each: int, atoms: int) -> int:
    """Embed the NCI compounds whose SMILES ship with RDKit. Returns how many were written."""
    molecules, each = whole(1, 10**4)("molecules", molecules), whole(1, 1000)("each", each)
    atoms = whole(4, MOST_ATOMS)("atoms", atoms)
    if path.exists():
        raise ValueError(f"{path} exists already; choose a new file")
    chem = require("rdkit.Chem.AllChem", "molecules")
    smiles = Path(require("rdkit.RDConfig", "molecules").RDDataDir, "NCI", "first_5K.smi")
    written = 0
    with require("rdkit.rdBase", "molecules").BlockLogs(), chem.SDWriter(str(path)) as writer:
        for line in smiles.read_text().splitlines():
            molecule = chem.MolFromSmiles(line.split()[0])
            if molecule is None or "." in line or not 4 <= molecule.GetNumAtoms() <= atoms:
                continue
            molecule = chem.AddHs(molecule)
            conformers = chem.EmbedMultipleConfs(molecule, each, randomSeed=1)
            for conformer in conformers:
                writer.write(chem.RemoveHs(molecule), conformer)
            written += bool(conformers)
            if written == molecules:
                break
    return written


class Diffusion(NeuralModel):
    """Denoising diffusion of conformations. Every round regenerates each training molecule's.

    `test_loss` is the squared error in the predicted noise; a denoiser that predicts none scores
    1. `bond_error` is the mean error of generated bond lengths on held-out molecules, in Å.
    """

    metrics = ("test_loss", "bond_error")

    data: Any = option(None, data_from(_read), "An SDF file of 3-D conformers.")
    epochs: int = with_default("epochs", 20)
    learning_rate: float = with_default("learning_rate", 1e-2)
    width: int = option(32, whole(1, 4096), "The width of the denoiser.")
    layers: int = option(3, whole(1, 64), "Rounds of message passing.")
    levels: int = option(50, whole(2, 10**4), "The number of diffusion steps.")

    def build(self, key: Array) -> Network:
        from jaxcollapse.models.neural.denoiser import Denoiser

        return Denoiser(self.width, self.layers, self.levels, key)

    def diagnose(self, samples: Conformer, real: Conformer) -> dict[str, float]:
        row, i, j = np.nonzero((real.relations > 0) & (real.relations <= len(_BONDS)))
        made, true = (
            np.linalg.norm(rows.positions[row, i] - rows.positions[row, j], axis=-1)
            for rows in (samples, real)
        )
        return {"bond_error": np.abs(made - true).mean()}

    def exhibit(self, network: Any, samples: Conformer, real: Conformer, stem: Path) -> None:
        symbol = require("rdkit.Chem", "molecules").GetPeriodicTable().GetElementSymbol
        lines = []
        for elements, positions in zip(samples.elements[:32], samples.positions, strict=False):
            atoms = [(int(e), *p) for e, p in zip(elements, positions, strict=True) if e]
            lines += [str(len(atoms)), stem.name]
            lines += [f"{symbol(e)} {x:.4f} {y:.4f} {z:.4f}" for e, x, y, z in atoms]
        Path(f"{stem}.xyz").write_text("\n".join(lines) + "\n")
