"""What was typed is what is used, wherever the output goes and whatever the file system lacks."""

import errno
import fcntl
import os
import shlex
import socket
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gepoc import GepocError
from gepoc.config.as_typed import quoted
from gepoc.config.compose import load
from gepoc.data.demo import write_cohort
from gepoc.io.files import digest
from gepoc.store.lock import exclusive
from gepoc.store.run import Run
from tests.support import SCRIPT, failure, gepoc, results, tiny

ODD = ["2024_01", "1.10", "1e5", "true", "a,b", "[2024]", "{a:b}", "a${b}", "a${", "sort(1)", "a "]
QUICK = ["cv.folds=3", "train.epochs=1"]


@pytest.mark.parametrize("text", [*ODD, "20270102", "'90s", r"\\server\share", "NULL", "a=b #1"])
def test_paths_and_names_are_the_text_that_was_typed(text):
    keys = ["root", "labels", "name", "positive", "outside_range", "columns.label"]
    keys = [*(f"data.{key}" for key in keys), "output_dir", "cache_dir", "model.weights"]
    config = load([f"{key}={text}" for key in keys])
    data = config.data
    paths = [data.root, data.labels, config.output_dir, config.cache_dir]
    names = [data.name, data.positive, data.outside_range, data.columns.label, config.model.weights]
    assert {*map(str, paths), *names} == {text}


@given(st.text("a1_,[]{}$'\"\\ :=é", min_size=1))
@example("${seed}")
@example("\\${seed}\\")
def test_quoted_text_comes_back_whole(text):
    assert load([f"data.name={quoted(text)}"]).data.name == text


def test_names_in_lists_and_mappings_are_text_too():
    config = load(["report.subgroups=[2024_01, Hôpital]", "data.rename={0:1.10, 1:'a,b', 2:null}"])
    assert config.report.subgroups == ("2024_01", "Hôpital")
    assert config.data.rename == {"0": "1.10", "1": "a,b", "2": None}
    with pytest.raises(GepocError, match="2024_01 would be read as a number"):
        load(["data.rename={2024_01:early}"])


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("out/${seed}", "out/0"),
        ("Läufe, neu/${data.size}${x}", "Läufe, neu/227${x}"),
        ("${oc.env:NO_SUCH_VARIABLE,other}/a", "other/a"),
        ("'a,b'", "a,b"),
        (r"a\,b", "a,b"),
        ("${seed}", "0"),
        ("null", "None"),
    ],
)
def test_hydras_own_notation_still_works(typed, meant):
    assert str(load([f"output_dir={typed}"]).output_dir) == meant


def test_an_existing_path_is_no_interpolation():
    Path("${seed}").mkdir()
    config = load(["data=ct_ich", "data.root=${seed}"])
    assert config.data.labels == Path("${seed}/hemorrhage_diagnosis.csv")


def test_a_number_in_a_config_file_is_a_path_only_where_no_other_can_be_meant():
    Path("conf/data").mkdir(parents=True)
    Path("conf/data/mine.yaml").write_text("defaults: [default, _self_]\nroot: 2024_01\n")
    Path("202401").mkdir()
    assert load(["data=mine"], Path("conf")).data.root == Path("202401")
    Path("2024_01").mkdir()
    with pytest.raises(GepocError, match="put it in quotes"):
        load(["data=mine"], Path("conf"))


def test_every_command_takes_odd_paths(phantoms, capsys):
    Path("202401").mkdir()
    Path("2024_01").symlink_to(phantoms)
    gepoc("inspect", *tiny("2024_01", "20270102"))
    assert Path("20270102/contact_sheet.png").exists()

    gepoc("convert", *tiny("2024_01", "[a], ${b}"))
    _, *printed = shlex.split(capsys.readouterr().out.splitlines()[-1])
    gepoc(*printed[:1], *tiny("nowhere", "1.10"), *QUICK, *printed[1:])
    assert Run.open(Path("1.10")).cohort.root.name == "[a], ${b}"

    write_cohort(Path("2025_01"), patients=4, slices=1, seed=1)
    gepoc("evaluate", "1.10", "data.root=2025_01", "data.positive=appendicitis")


@pytest.mark.parametrize("folder", ["2027_01", "out [1], ${x}", "out${"])
def test_a_sweep_takes_odd_paths(phantoms, folder):
    Path("a,b").symlink_to(phantoms)
    gepoc("train", "-m", *tiny("a,b", folder), *QUICK, "data.name=2024_01")
    assert [run.name[:8] for run in Path(folder).glob("*cnn*")] == ["2024_01-"]
    assert Path(folder, "sweep.csv").exists()


def test_a_sweep_over_paths_takes_each_as_typed(capsys):
    message = failure(
        capsys, "train", "-m", "data.root=2024_01,Röntgen (2),'a,b',[1,2]", "device=cpu"
    )
    assert "4 of 4 jobs" in message
    for name in ("2024_01", "Röntgen (2)", "a,b", "[1,2]"):
        assert f"/{name} is not a folder" in message

    for name in ("a", "b", "a,b"):
        Path(name).mkdir()
    message = failure(capsys, "train", "-m", "data.root=a,b")
    assert """"data.root='a,b'" or "data.root='a','b'\"""" in message


def test_a_sweeps_summary_keeps_the_folder_of_its_command_as_typed(capsys):
    overrides = ["data.positive=1", "data.root=nowhere", "device=cpu"]
    failure(capsys, "train", "-m", *overrides)
    assert Path("runs", f"sweep-{digest(overrides)[:8]}").exists()


def test_the_version_is_shown(capsys):
    with pytest.raises(SystemExit, match="0"):
        gepoc("--version")
    assert capsys.readouterr().out == f"gepoc {version('gepoc')}\n"


def test_inspect_says_when_it_shows_the_demo(phantoms, capsys):
    gepoc("inspect", *tiny(phantoms))
    assert "synthetic" not in capsys.readouterr().out
    gepoc("inspect", "data.size=32")
    assert "the demo's synthetic cohort" in capsys.readouterr().out


def test_a_config_folder_may_have_an_odd_name():
    Path("a, ${b}/model").mkdir(parents=True)
    Path("a, ${b}/model/mine.yaml").write_text("{_target_: my.Net, weights: none, freeze: none}")
    assert load(["model=mine"], Path("a, ${b}")).model.target == "my.Net"


def test_a_sweep_with_chdir_keeps_relative_paths(phantoms):
    Path("data").symlink_to(phantoms)
    gepoc("train", "-m", "hydra.job.chdir=true", *tiny("data", "out"), *QUICK)
    (run,) = Path("out").glob("cohort-*")
    assert results(run)["finished"]


def test_training_goes_on_when_nobody_reads_its_output(phantoms, tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, SCRIPT, *tiny(phantoms, tmp_path), *QUICK]
    with os.fdopen(writing, "w") as pipe:
        subprocess.run(command, stdout=pipe, stderr=pipe, check=True)
    assert results(tmp_path)["finished"]
    assert "Report: " in (tmp_path / "train.log").read_text()


def test_exiting_adds_nothing_to_the_output_and_hides_no_error_of_python():
    program = (
        "import atexit; atexit.register(int, 'late'); import torchvision;"
        "from gepoc.cli import main; main(['estimate', '8/10', '9/10'])"
    )
    errors = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    assert errors.endswith("invalid literal for int() with base 10: 'late'\n")


@pytest.mark.parametrize("command", ["train", "inspect"])
def test_a_home_that_cannot_be_written_names_cache_dir(phantoms, monkeypatch, capsys, command):
    Path("home").touch()  # unlike permissions, a file in the way stops root too
    monkeypatch.setenv("HOME", str(Path("home").absolute()))
    monkeypatch.delenv("GEPOC_CACHE")
    assert "cache_dir=DIR" in failure(capsys, command, *tiny(phantoms))
    assert "cache_dir=DIR" in failure(capsys, command, "device=cpu")  # the demo


@pytest.mark.filterwarnings("ignore:flock")
@pytest.mark.parametrize("refusal", [errno.ENOSYS, errno.ENOLCK])
def test_a_lock_left_by_another_node_says_what_to_remove(
    phantoms, tmp_path, monkeypatch, capsys, refusal
):
    def no_flock(*_):
        raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(fcntl, "flock", no_flock)
    with exclusive(tmp_path):
        left = {path: text for path in tmp_path.iterdir() if (text := path.read_text())}
    for path, text in left.items():  # as a kill on another node leaves it
        path.write_text(text.replace(socket.gethostname(), "node7"))

    command = ["train", *tiny(phantoms, tmp_path), *QUICK]
    message = failure(capsys, *command)
    assert "on node7 has ended" in message
    Path(message.rpartition("remove ")[2]).unlink()
    gepoc(*command)
