"""NIR: a format for other tools to run."""

from staer_export.support import refused_by_nir
from staer_export.writers.nir import PASSES, write_nir

from .record import Target

NIR = Target(
    name="nir",
    refusal=refused_by_nir,
    passes=PASSES,
    write=lambda graph, to: write_nir(graph, to.folder, to.dt, to.description),
)
