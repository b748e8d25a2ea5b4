"""The interpreter of torch.export archives, against the modules that were exported."""

import json
import zipfile

import pytest
import timm
import torch
from fixtures import TINY_MODEL

from catalog import PneumoError
from pneumotrain.exported import ExportedModel

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("name", "is_decomposed"), [(TINY_MODEL, True), ("test_vit", False), ("test_convnext", False)]
)
def test_outputs_equal_the_module(name, is_decomposed, tmp_path):
    model, images = timm.create_model(name, num_classes=3).eval(), torch.randn(5, 3, 160, 160)
    program = torch.export.export(
        model, (images[:2],), dynamic_shapes=({0: torch.export.Dim.AUTO},)
    )
    torch.export.save(
        program.run_decompositions() if is_decomposed else program, tmp_path / "m.pt2"
    )
    loaded = ExportedModel(tmp_path / "m.pt2", CPU)
    assert loaded.input_shape == [None, 3, 160, 160]
    torch.testing.assert_close(loaded(images), model(images))


@pytest.fixture(scope="module")
def archive_members(tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "m.pt2"
    model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(4, 2))
    torch.export.save(torch.export.export(model, (torch.ones(1, 1, 2, 2),)), path)
    with zipfile.ZipFile(path) as archive:
        return {name.partition("/")[2]: archive.read(name) for name in archive.namelist()}


def write_archive(path, members):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(f"m/{name}", data)
    return path


def test_pickles_and_guards_are_not_executed(archive_members, tmp_path):
    marker = tmp_path / "executed"
    program = json.loads(archive_members["models/model.json"])
    program["guards_code"] = [f"__import__('os').mkdir({str(marker)!r})"]
    members = {
        **archive_members,
        "models/model.json": json.dumps(program),
        "data/sample_inputs/model.pt": f"cos\nmkdir\n(V{marker}\ntR.",
    }
    model = ExportedModel(write_archive(tmp_path / "m.pt2", members), CPU)
    assert model(torch.ones(1, 1, 2, 2)).shape == (1, 2)
    assert not marker.exists()


def test_pickled_weights_are_refused(archive_members, tmp_path):
    name = "data/weights/model_weights_config.json"
    config = json.loads(archive_members[name])
    config["config"]["1.weight"]["use_pickle"] = True
    path = write_archive(tmp_path / "m.pt2", {**archive_members, name: json.dumps(config)})
    with pytest.raises(PneumoError, match=r"1\.weight is pickled"):
        ExportedModel(path, CPU)


@pytest.mark.parametrize(
    "target",
    [
        "torch.os.getcwd",
        "_operator.call",
        "torch.ops.aten.save.default",
        "torch.ops.aten.from_file.default",
        "torch.ops.aten.linear.__class__",
    ],
)
def test_only_tensor_operators_are_called(target, archive_members, tmp_path):
    program = json.loads(archive_members["models/model.json"])
    program["graph_module"]["graph"]["nodes"][0]["target"] = target
    members = {**archive_members, "models/model.json": json.dumps(program)}
    with pytest.raises(PneumoError, match=f"it calls {target}"):
        ExportedModel(write_archive(tmp_path / "m.pt2", members), CPU)


def test_other_files_are_refused(tmp_path):
    torch.save({}, tmp_path / "checkpoint.pt2")
    (tmp_path / "empty.pt2").touch()
    for name in ("checkpoint.pt2", "empty.pt2"):
        with pytest.raises(PneumoError, match=f"{name} cannot be used as a torch.export file"):
            ExportedModel(tmp_path / name, CPU)
