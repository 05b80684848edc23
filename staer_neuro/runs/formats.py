"""The format number of each file in a run, beside its recipe and its bundles."""

from staer_export.formats import Format
from staer_export.migrations import weights_from_1

PLAN = Format(1)
METRICS = Format(1)
CHECKPOINT = Format(2, {1: weights_from_1})
KEPT = Format(1)
SWEEP_SUMMARY = Format(1)
