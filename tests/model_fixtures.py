"""What the CPU and GPU tests of Inception-v4 share."""

import timm
import torch


def create_short_inception():
    """Return one block of each type and shape, with BatchNorm values that differ by channel."""
    torch.manual_seed(0)
    model = timm.create_model("inception_v4", num_classes=2)
    blocks = list(model.features)
    model.features = torch.nn.Sequential(*blocks[:7], *blocks[10:12], *blocks[18:20])
    for name, tensor in model.features.state_dict().items():
        if ".bn." in name and tensor.is_floating_point():
            tensor += torch.empty_like(tensor).uniform_(-0.5, 0.5)
    return model.to(memory_format=torch.channels_last)


def measure_relative_error(actual, expected):
    return ((actual.double() - expected).norm() / expected.norm()).item()
