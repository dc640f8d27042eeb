import hashlib
import sys

import pytest
from typer.testing import CliRunner

import pcssl
from pcssl.cli import app
from pcssl.errors import PcsslError
from pcssl.recipes.resolve import resolve
from pcssl.training.step import Step
from pcssl.workflows.evaluate import evaluate_probe
from tests.fixtures.benchmarks import write_modelnet
from tests.fixtures.runs import same_weights, tiny_run

SOURCE = """\
from pathlib import Path

from pcssl.losses import NTXentLoss
from pcssl.methods.base import Method, Objective
from pcssl.methods.heads import projection_head
from pcssl.methods.options import MethodOptions

Path(__file__).with_suffix(".ran").touch()


class Options(MethodOptions):
    hidden_width: int = 64
    embedding_width: int = 8
    temperature: float = 0.1


class Mine(Method):
    def __init__(self, in_features, options, seed):
        super().__init__(options, seed)
        self.head = projection_head(in_features, options.hidden_width, options.embedding_width)
        self.loss = NTXentLoss(options.temperature)

    def compare(self, a, b, step):
        za, zb = self.project(self.head, a, b)
        loss = self.loss(za, zb)
        return Objective(loss, {"mine": loss}, za)
"""


@pytest.fixture
def data(tmp_path):
    write_modelnet(tmp_path / "blobs")
    return tmp_path / "blobs"


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "secret folder" / "mine.py"
    path.parent.mkdir()
    path.write_text(SOURCE)
    return path


def test_a_file_trains_as_the_same_method_in_the_package_does(data, file, tmp_path):
    option = {"method.temperature": 0.3}
    mine = tiny_run(data, tmp_path / "mine", str(file), settings=option)
    built_in = tiny_run(data, tmp_path / "simclr", "simclr", settings=option)
    assert same_weights(mine.model.encoder, built_in.model.encoder)
    assert mine.metrics["mine"] == built_in.metrics["contrast"]


def test_the_config_repeats_a_run_from_any_folder_until_the_file_changes(
    data, file, tmp_path, monkeypatch
):
    monkeypatch.chdir(file.parent)
    first = tiny_run(data, tmp_path / "first", "mine.py")
    monkeypatch.chdir(tmp_path)
    config = first.folder / "config.toml"
    again = pcssl.pretrain(recipe=config, out="again", progress=False)
    assert again.model_file.read_bytes() == first.model_file.read_bytes()
    file.write_text(SOURCE + "# more\n")
    with pytest.raises(PcsslError, match="has changed since"):
        resolve(config)
    assert resolve(config, {"method": str(file)}).method.digest != first.settings.method.digest


def test_the_model_names_the_file_and_never_runs_it(data, file, tmp_path, monkeypatch):
    run = tiny_run(data, tmp_path / "run", str(file))
    assert b"secret folder" not in run.model_file.read_bytes()
    file.write_text(SOURCE + "# not yet run\n")
    file.with_suffix(".ran").unlink()
    monkeypatch.chdir(file.parent)
    model = pcssl.load(run.folder)
    digest = hashlib.sha256(SOURCE.encode()).hexdigest()
    assert (model.description.method.name, model.description.method.digest) == ("mine.py", digest)
    assert evaluate_probe(run.folder, data).scored_clouds == 12
    with pytest.raises(PcsslError, match="a model never runs code"):
        resolve(None, {"init": run.folder})
    assert resolve(None, {"init": run.folder, "method": "byol"}).method.hidden_width == 4096
    assert not file.with_suffix(".ran").exists()


def test_a_run_resumes_with_the_same_file_only(data, file, tmp_path, monkeypatch):
    whole, run_step = tiny_run(data, tmp_path / "whole", str(file)), Step.run
    with monkeypatch.context() as patch:
        patch.setattr(Step, "run", lambda step: run_step(step) if step.number < 4 else sys.exit())
        with pytest.raises(SystemExit):
            tiny_run(data, tmp_path / "run", str(file))
    file.write_text(SOURCE + "# more\n")
    with pytest.raises(PcsslError, match=r"method\.digest"):
        tiny_run(data, tmp_path / "run", str(file), resume=True)
    file.write_text(SOURCE)
    resumed = pcssl.pretrain(out=tmp_path / "run", resume=True, progress=False)
    assert resumed.model_file.read_bytes() == whole.model_file.read_bytes()


def test_going_on_with_the_same_file_keeps_its_options(data, file, tmp_path):
    run = tiny_run(data, tmp_path / "run", str(file))
    assert resolve(None, {"init": run.folder, "method": file}).method.hidden_width == 32


def test_a_file_saved_on_windows_is_the_same_method(file):
    before = resolve(None, {"method": file})
    file.write_bytes(("\ufeff" + SOURCE).replace("\n", "\r\n").encode())
    assert resolve(None, {"method": file}) == before


def test_a_subclass_of_a_method_in_the_package_has_its_options(file):
    file.write_text("from pcssl.methods.pointsmile import PointSmile\nclass Mine(PointSmile): ...")
    assert resolve(None, {"method": file, "method.clusters": 7}).method.clusters == 7


FAULTS = {
    ("class Mine(Method):", "class Mine(Method)"): "mine.py, line 17: SyntaxError",
    ("import Path", "import Path, nothing"): "mine.py, line 1: ImportError",
    ("(options.temperature)", "(options.heat)"): "line 21: AttributeError",
    ("loss(za, zb)", "loss(za, zb[1:])"): "line 25: RuntimeError",
    ("in_features, options, seed)", "options)"): "A method has __init__(self, in_features",
    ("def compare", "def loss_of"): "defines no method",
    ("class Options", "class Other(Method): ...\nclass Options"): "Method: Mine and Other",
    ("hidden_width: int", "name: str = ''\n    hidden_width: int"): "an option 'name'",
    ('Objective(loss, {"mine": loss}, za)', "loss"): "returned Tensor",
    ("Objective(loss,", "Objective(za,"): "is of shape (10, 8)",
    ("Objective(loss,", "Objective(loss.detach(),"): "has no gradient",
    ('"mine": loss', '"mine": 1.0'): "'mine' of the method",
    ('"mine"', '"step"'): "has a term 'step'",
    ("temperature: float = 0.1", "temperature: float"): "Invalid setting method.temperature",
}


@pytest.mark.parametrize("change", FAULTS)
def test_a_fault_in_the_file_is_one_message(data, file, tmp_path, change):
    file.write_text(SOURCE.replace(*change))
    words = ["--data", data, "--out", tmp_path / "run", "--encoder", "pointnet", "--points", 8]
    words = ["pretrain", "--method", file, "--batch-size", 10, "--epochs", 1, *words]
    result = CliRunner().invoke(app, list(map(str, words)))
    assert (result.exit_code, type(result.exception)) == (1, SystemExit)
    assert FAULTS[change] in result.stderr


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"method.temprature": 1}, "Did you mean 'temperature'"),
        ({"method.temperature": "hot"}, "Invalid setting method.temperature"),
        ({"method": "missing.py"}, "Cannot read .*missing.py"),
        ({"method": "simclr", "method_file": sys.executable}, "method_file goes with"),
    ],
)
def test_its_settings_are_checked(file, settings, message):
    with pytest.raises(PcsslError, match=message):
        resolve(None, {"method": file} | settings)


def test_what_a_file_prints_stays_out_of_the_result(data, file, tmp_path, capsys):
    file.write_text(SOURCE.replace("return Obj", "print('step'); return Obj") + "print('loaded')")
    tiny_run(data, tmp_path / "run", str(file), epochs=1)
    printed = capsys.readouterr()
    assert not printed.out
    assert printed.err.startswith("loaded\nstep\n")
