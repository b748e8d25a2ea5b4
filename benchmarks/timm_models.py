"""Check timm's pretrained configurations on the meta device: python benchmarks/timm_models.py.

Each must give one feature vector for each image in the probe, and two logits in fine-tuning, from
a study of 299 px. No weights are downloaded or allocated, so this checks shapes and not values.
"""

import argparse
from collections import defaultdict

import timm
import torch

from catalog.run_schema import RecipeRecord
from pneumotrain.models import Normalize, create_model, get_normalization, resolve_input_size
from pneumotrain.network import create_network

STORED_SIZE = 299


def list_configurations(max_per_family):
    """Return names, one for each architecture and input, spread evenly within each family."""
    families = defaultdict(dict)
    for name in timm.list_pretrained():
        config = timm.get_pretrained_cfg(name)
        family = timm.models.model_entrypoint(name).__module__, config.fixed_input_size
        families[family, config.input_size[0]][config.architecture, config.input_size] = name
    return [
        name
        for names in families.values()
        for name in list(names.values())[:: -(-len(names) // max_per_family)]
    ]


def check_configuration(name):
    images = torch.zeros(2, STORED_SIZE, STORED_SIZE, dtype=torch.uint8)
    size = resolve_input_size(name, STORED_SIZE, "paper")
    extractor = create_model(name, 0).eval()
    mean, std = get_normalization(extractor)
    features = extractor(Normalize(mean, std, size)(images))
    assert features.ndim == 2 and len(features) == 2, f"features of shape {features.shape}"
    settings = RecipeRecord("paper", name, "", input_size=size, mean=mean, std=std)
    network = create_network(settings, torch.device("meta"))
    network.device = torch.device("cpu")  # autocast, although disabled, refuses the meta device
    logits = network.compute_logits(images)
    assert logits.shape == (2, 2), f"logits of shape {logits.shape}"
    state = network.model.state_dict()
    for key, value in extractor.state_dict().items():
        assert key in state and state[key].shape == value.shape, f"{key} does not transfer"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="timm names; by default a sample of each family")
    parser.add_argument("--per-family", type=int, default=3)
    arguments = parser.parse_args()
    names, failure_count = arguments.names or list_configurations(arguments.per_family), 0
    for name in names:
        try:
            with torch.device("meta"), torch.no_grad():
                check_configuration(name)
        except Exception as error:
            failure_count += 1
            print(f"{name}: {type(error).__name__}: {error}"[:200], flush=True)
    print(f"{len(names) - failure_count} of {len(names)} configurations work")


if __name__ == "__main__":
    main()
