"""NIR: a format for other tools to run."""

from staer_export.rounding import round_graph
from staer_export.writers.nir import write_nir

from .record import Target

NIR = Target(
    name="nir",
    passes=(round_graph,),
    write=lambda graph, to: write_nir(graph, to.folder, to.dt),
)
