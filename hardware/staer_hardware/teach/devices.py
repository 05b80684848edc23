"""Takes in what devices have learnt by themselves."""

from collections.abc import Iterable
from pathlib import Path

from staer_datasets.labels import label_text
from staer_datasets.progress import first_few, log
from staer_export import Bundle, BundleError
from staer_export.bundle.state import backbone_of, decode_state
from staer_export.bundle.statistics import Statistics, Sums


def with_states(
    bundle: Bundle, statistics: Statistics, paths: Iterable[Path]
) -> tuple[Statistics, dict[str, int]]:
    """Add each state's sums to the statistics. Also return the examples that each class gained."""
    graph, layer = bundle.trained.integer, statistics.feature_layer
    own, gained = (backbone_of(graph, layer), layer.features(graph)), dict[str, int]()
    for path in paths:
        state = decode_state(path.read_bytes(), path)
        labels = list(map(label_text, state.classes))
        if (state.backbone, state.features) != own:
            raise BundleError(
                f"{path}: was learnt on another backbone than that of {bundle.path}. Give the "
                "bundle that the device runs, or teach its classes again from recordings: "
                f"{', '.join(map(repr, labels)) or 'it has none'}."
            )
        repeated = []
        for label, examples in zip(labels, state.classes.values(), strict=True):
            sums, held = Sums.without_samples(examples), statistics.taught.get(label)
            if held and sums.within(held):
                repeated.append(label)
            else:
                statistics = statistics.with_taught({label: sums})
                gained[label] = gained.get(label, 0) + sums.samples
        if repeated:
            log.info(f"{path}: its {first_few(map(repr, repeated))} had been taken in already.")
        if not labels:
            log.warning(f"{path}: is the state of a device that has learnt nothing.")
    return statistics, gained
