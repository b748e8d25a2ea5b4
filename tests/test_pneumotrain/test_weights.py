"""Weights files."""

import argparse
import os
from functools import partial

import pytest
import timm
import torch
from fixtures import TINY_MODEL, run_command
from safetensors.torch import load_file, save_file

from catalog import PneumoError
from pneumotrain.models import create_model
from pneumotrain.weights import compute_state_digest, load_pretrained_state


class DirectoryCreator:
    """Creates a directory when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def add_prefix(prefix, state):
    return {prefix + key: value for key, value in state.items()}


CHECKPOINT_FORMS = {
    "plain": lambda state: state,
    "timm trainer": lambda state: {"state_dict": state, "args": argparse.Namespace(), "epoch": 3},
    "model key": lambda state: {"model": state},
    "compiled DDP": lambda state: add_prefix("_orig_mod.module.", state),
    "EMA": lambda state: {
        "state_dict": {key: value * 0 for key, value in state.items()},
        "state_dict_ema": state,
    },
    "no batch counts": lambda state: {k: v for k, v in state.items() if "batches" not in k},
}


@pytest.mark.parametrize("form", CHECKPOINT_FORMS)
def test_checkpoint_forms_give_the_same_weights(form, tiny_weights, tmp_path):
    state = load_file(tiny_weights)
    torch.save(CHECKPOINT_FORMS[form](state), tmp_path / "checkpoint.pth.tar")
    expected = {key: value for key, value in state.items() if not key.startswith("fc.")}
    actual = load_pretrained_state(TINY_MODEL, tmp_path / "checkpoint.pth.tar")
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_checkpoint_in_its_authors_layout_is_converted(tmp_path):
    state = timm.create_model("test_vit.r160_in1k", num_classes=0).state_dict()
    flattened = state["patch_embed.proj.weight"].flatten(1)  # the layout of the first ViT files
    torch.save({**state, "patch_embed.proj.weight": flattened}, tmp_path / "original.pth")
    actual = load_pretrained_state("test_vit.r160_in1k", tmp_path / "original.pth")
    assert compute_state_digest(actual) == compute_state_digest(state)


def test_an_encoder_without_a_head_gives_its_mean_token(tmp_path, monkeypatch):
    name, images = "qwen3_vit_88m_enc", torch.randn(2, 3, 64, 64)
    monkeypatch.setattr("timm.create_model", partial(timm.create_model, depth=1))
    encoder = timm.create_model(name).eval()
    save_file(encoder.state_dict(), tmp_path / "encoder.safetensors")
    model = create_model(name, 0).eval()
    model.load_state_dict(load_pretrained_state(name, tmp_path / "encoder.safetensors"))
    torch.testing.assert_close(model(images), encoder(images).mean(dim=1))
    assert create_model(name, 2)(images).shape == (2, 2)


def test_a_weights_file_runs_no_code(tmp_path):
    torch.save({"weight": DirectoryCreator(tmp_path / "executed")}, tmp_path / "code.pt")
    with pytest.raises(PneumoError, match="more than plain tensors"):
        load_pretrained_state(TINY_MODEL, tmp_path / "code.pt")
    assert not (tmp_path / "executed").exists()


@pytest.mark.parametrize("name", ["empty.pt", "text.pth", "text.safetensors", "text.npz"])
def test_a_damaged_file_is_named(name, tmp_path):
    (tmp_path / name).write_text("" if "empty" in name else "not a checkpoint")
    with pytest.raises(PneumoError, match=f"{name} is damaged"):
        load_pretrained_state(TINY_MODEL, tmp_path / name)


def test_the_weights_of_another_model_are_refused(tiny_weights):
    with pytest.raises(PneumoError, match="does not hold the weights of test_vit"):
        load_pretrained_state("test_vit", tiny_weights)


def test_the_weights_of_a_deeper_model_are_refused(tmp_path):
    deeper = timm.create_model(TINY_MODEL, layers=(2, 1, 1, 1))
    save_file(deeper.state_dict(), tmp_path / "deeper.safetensors")
    with pytest.raises(PneumoError, match=r"has layers that .* lacks: layer1\.1"):
        load_pretrained_state(TINY_MODEL, tmp_path / "deeper.safetensors")


@pytest.mark.parametrize("class_count", [0, 2])
def test_a_discarded_head_is_reported(class_count, tmp_path, caplog):
    path = tmp_path / "model.safetensors"
    save_file(timm.create_model(TINY_MODEL, num_classes=class_count).state_dict(), path)
    load_pretrained_state(TINY_MODEL, path, report_head=True)
    assert ("(2 outputs) is discarded" in caplog.text) == (class_count == 2)
    assert ("pneumotrain evaluate" in caplog.text) == (class_count == 2)


def test_a_failed_download_says_how_to_get_the_weights(phantom_study, tmp_path):
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HOME": str(tmp_path / "empty")}
    arguments = "run", phantom_study.path, tmp_path / "runs", "--recipe", "probe"
    errors = run_command("pneumotrain", *arguments, env=offline, status=1)
    assert "huggingface.co/timm/mobilenetv3_large_100.ra_in1k/" in errors
    assert "--weights FILE" in errors
