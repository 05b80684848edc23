"""ReLU networks in plain torch, as their users write them."""

import warnings

import torch
from torch import nn
from torch.nn import functional as F

SHAPE = 3, 12, 12


class Written(nn.Module):
    """A module whose `forward` is the function `compute(self, x)`."""

    def __init__(self, compute, **layers):
        super().__init__()
        self.compute = compute
        for name, layer in layers.items():
            self.add_module(name, layer)

    def forward(self, x):
        return self.compute(self, x)


def conv(inputs, outputs, size=3, **settings):
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2, bias=False, **settings)
    return nn.Sequential(layer, nn.BatchNorm2d(outputs))


def ending(channels):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 5))


def tutorial():
    def compute(m, x):
        x = F.relu(F.max_pool2d(m.drop(m.first(x)), 2))
        x = F.relu(m.hidden(x.view(x.size(0), -1)))
        return F.log_softmax(m.last(F.dropout(x, training=m.training)), dim=1)

    dense = {"hidden": nn.Linear(150, 24), "last": nn.Linear(24, 5, bias=False)}
    return Written(compute, first=nn.Conv2d(3, 6, 3), drop=nn.Dropout2d(), **dense)


def residual():
    def compute(m, x):
        x = m.pool(m.stem(x).relu())
        x = (m.b(m.a(x).relu()) + x).relu()
        return m.end((m.c(x) + m.down(x)).relu())

    blocks = {"a": conv(8, 8), "b": conv(8, 8), "c": conv(8, 16, stride=2)}
    more = {"down": conv(8, 16, 1, stride=2), "pool": nn.MaxPool2d(3, 2, 1), "end": ending(16)}
    return Written(compute, stem=conv(3, 8), **blocks, **more)


def bottleneck():
    def compute(m, x):
        x = m.stem(x)  # of either sign, as in MobileNetV2
        return m.end(F.relu6(m.last(x + m.block(x))))

    depthwise = conv(12, 12, groups=12)
    block = nn.Sequential(conv(6, 12, 1), nn.ReLU6(), depthwise, nn.ReLU6(), conv(12, 6, 1))
    nn.init.constant_(depthwise[1].weight, 6)  # so that many values reach the ceiling
    return Written(compute, stem=conv(3, 6), block=block, last=conv(6, 16, 1), end=ending(16))


def concatenating():
    def compute(m, x):
        x = torch.cat([x, m.a(x), m.b(x).relu()], dim=1)
        return m.end(m.c(F.avg_pool2d(m.norm(x).relu(), 2)).relu())

    layers = {"a": conv(3, 4), "b": conv(3, 5, 1), "c": conv(12, 16), "norm": nn.BatchNorm2d(12)}
    return Written(compute, **layers, end=ending(16))


def norms_last():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.ReLU(), nn.BatchNorm2d(8), nn.MaxPool2d(2), nn.ZeroPad2d(1)),
        *(nn.Conv2d(8, 8, 3, groups=2), nn.ReLU(), nn.BatchNorm2d(8), nn.Flatten()),
        *(nn.Linear(200, 96), nn.ReLU(), nn.BatchNorm1d(96), nn.Linear(96, 5), nn.BatchNorm1d(5)),
    )


def pooling_early():
    return nn.Sequential(
        *(nn.Conv2d(3, 8, 3), nn.AvgPool2d(2), nn.ReLU(), nn.AvgPool2d(3, 1, 1)),
        *(nn.Conv2d(8, 12, 2), nn.MaxPool2d(2), nn.BatchNorm2d(12), nn.ReLU()),
        *(nn.Conv2d(12, 5, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()),
    )


def perceptron():
    return nn.Sequential(nn.Flatten(), nn.Linear(432, 32), nn.ReLU(), nn.Linear(32, 5))


KINDS = tutorial, residual, bottleneck, concatenating, norms_last, pooling_early, perceptron


def as_if_trained(kind, inputs):
    """Make the network, with batch norm's gains at random and its statistics from `inputs`."""
    torch.manual_seed(0)
    model = kind()
    for each in model.modules():
        if isinstance(each, nn.BatchNorm1d | nn.BatchNorm2d):
            each.momentum = 1.0
            each.weight.data *= torch.rand_like(each.weight) + 0.5
            each.weight.data[0] *= -1 if kind is norms_last else 1
            each.bias.data.normal_(0, 0.3)
    with torch.no_grad():
        model(inputs)
    return model.eval()


def cnn(side, pool=nn.AvgPool2d, bias=True):
    return nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1, bias=bias), nn.ReLU(), pool(2)),
        *(nn.Conv2d(8, 16, 3, padding=1, bias=bias), nn.ReLU(), pool(2), nn.Flatten()),
        *(nn.Linear(side**2, 32, bias), nn.ReLU(), nn.Linear(32, 10, bias)),
    )


def inputs_of(split, mean=0.0, std=255.0):
    return (torch.tensor(split.read()[:, 0]) - mean) / std


def trained_cnn(split, epochs, scaling=(), **settings):
    torch.manual_seed(0)
    x, y = inputs_of(split, *scaling), torch.tensor(split.targets(split.classes))
    model = cnn(x.shape[-1], **settings)
    optimiser = torch.optim.Adam(model.parameters(), 5e-3)
    for _ in range(epochs):
        for batch in torch.randperm(len(x)).split(32):
            optimiser.zero_grad()
            F.cross_entropy(model(x[batch]), y[batch]).backward()
            optimiser.step()
    return model.eval()


@torch.no_grad()
def accuracy_of(model, split, scaling=()):
    answers = model(inputs_of(split, *scaling)).argmax(1).numpy()
    return 100 * (answers == split.targets(split.classes)).mean()


def saved(model, path, shape, **settings):
    """By default with torch's older exporter, which is much the quicker."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model, (torch.zeros(1, *shape),), path, **{"dynamo": False} | settings)
    return path
