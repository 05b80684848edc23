"""Each convolution of a trained width-32 network: its input's rate, and each form of each product.

A product with spikes needs one addition for each spike, so the rate is its limit, as a share of
the dense work. The input gradient has no spikes: Winograd's form needs a quarter, in whole tiles.
"""

import math
import timeit
from collections import Counter
from functools import partial

import torch

from staer_neuro.networks.kernels.convolution import products_of
from staer_neuro.networks.kernels.forms import SPARSE_FORMS, Forms, forms_for
from staer_neuro.networks.kernels.maps import packed

from .trained import Trained


def inputs_of(network, samples):
    """The convolutions that our kernels take, each with what it is given."""
    found = []
    for name, module in network.by_name.items():
        if getattr(module, "is_compiled", False):
            module.register_forward_hook(lambda m, x, _, name=name: found.append((name, m, x[0])))
    with torch.no_grad():
        network(samples)
    return found


def calls_of(products, x, bits, weight):
    """By product, the call for each form that the shape allows."""
    gradient = torch.randn_like(products.forward(None, x, weight))
    forms = forms_for(products.window)
    dense = [form for form in forms if form not in SPARSE_FORMS]
    sources = {form: x if form in dense else bits for form in forms if form != "col2im"}
    return Forms(
        {form: partial(products.forward, form, each, weight) for form, each in sources.items()},
        {f: partial(products.weight_gradient, f, each, gradient) for f, each in sources.items()},
        {form: partial(products.input_gradient, form, gradient, weight) for form in dense},
    )


def milliseconds(call):
    return 100 * min(timeit.repeat(call, number=10, repeat=3))


def main(options):
    trained, total = Trained.at(32, options), Counter()
    network = trained.learner(device="cpu", precision="fp32", compiled=True).network
    print(f"\nms by form, the chosen one starred\n| | rate | {' | '.join(Forms._fields)} |")
    print("|---" * 5 + "|")
    for name, module, x in inputs_of(network, trained.samples(20)):
        weight, (bits, rate) = module.weight.detach(), packed(x)
        products, cells = products_of(x, weight, module.window), []
        work = weight.numel() * math.prod(products.result[1:])
        tiled = math.prod(math.ceil(side / 4) * 6 / 3 / side for side in products.source[1:])
        tiled = tiled if "winograd" in forms_for(module.window) else 1
        total.update(work=work, spikes=rate * work, tiles=work * tiled)
        both = products.cheapest_forms(rate), calls_of(products, x, bits, weight)
        for product, chosen, calls in zip(Forms._fields, *both, strict=True):
            times = {form: milliseconds(call) for form, call in calls.items()}
            total[product, "torch"] += times[None]
            total[product, "ours"] += times[chosen]
            total[product, "best"] += min(times.values())
            cells.append(
                ", ".join(f"{f or 'torch'}{'*' * (f == chosen)} {t:.2f}" for f, t in times.items())
            )
        print(f"| {name} | {rate:.2f} | {' | '.join(cells)} |", flush=True)
    print("\n| | limit | torch, ms | ours, ms | share | with the best forms |\n" + "|---" * 6 + "|")
    for product, limit in zip(Forms._fields, ("spikes", "spikes", "tiles"), strict=True):
        dense, ours, best = (total[product, whose] for whose in ("torch", "ours", "best"))
        cells = (
            f"{total[limit] / total['work']:.0%} | {dense:.1f} | {ours:.1f} | {ours / dense:.0%}"
        )
        print(f"| {product} | {cells} | {best / dense:.0%} |")
    print("\nRates by layer:", *(f"{name} {rate:.2f}" for name, rate in trained.rates().items()))
