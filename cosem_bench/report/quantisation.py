"""How much of each INT8 graph is quantised, and why the rest is not."""

from collections import defaultdict

from rich.console import Console

from cosem_bench.formats.manifest import KeptLayer, Manifest
from cosem_bench.report.table import Fields, counted, figure, tabulate
from cosem_bench.report.terminal import print_table


def print_quantisation(manifest: Manifest, console: Console) -> None:
    """Layers kept for the same reason share a row; the manifest lists each."""
    for name, entry in manifest.graphs.items():
        if entry.quantisation is None:
            continue
        by_reason: dict[str, list[KeptLayer]] = defaultdict(list)
        for layer in entry.quantisation.kept:
            by_reason[layer.reason].append(layer)
        rows: list[Fields] = [
            {
                "Kept in float": layers[0].name if len(layers) == 1 else counted(len(layers), "layer"),
                "Arithmetic": figure(sum(layer.arithmetic_pct for layer in layers), ".2f", "%"),
                "Why": reason,
            }
            for reason, layers in by_reason.items()
        ]
        title = f"{name}: {entry.quantisation.arithmetic_pct:.1f}% of the convolution arithmetic is INT8"
        print_table(tabulate(title, rows), console)
