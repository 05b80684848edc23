"""The `nir` target: a format that other tools run. It has no runtime here."""

from staer_export.backends.nir import PASSES, refused_by_nir, write_nir

from ...target import Target

NIR = Target(
    name="nir",
    refusal=refused_by_nir,
    passes=PASSES,
    write=lambda graph, to: write_nir(graph, to.folder, to.dt, to.description),
)
