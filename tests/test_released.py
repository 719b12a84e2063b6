"""What programs and scripts written for version 0.1.0 rely on.

fixtures/interface-0.1.0.json holds what `parameters` and `flags` gave for that version.
"""

import inspect
import json
from functools import reduce
from pathlib import Path

import click
import pytest

import streamhik
from streamhik.cli.main import streamhik as main
from streamhik.data.names.selection import READING, ReadOptions

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED = json.loads((FIXTURES / "interface-0.1.0.json").read_text())
# The number of landmarks now comes from the data unless it is given.
RELEASED["commands"]["calibrate"][1]["--landmarks"][3] = "None"
RELEASED["parameters"]["MultiKernelClassifier"][5] = "*landmarks=None"
# A flat model still stops at 0.001, but a tree must know whether that was given.
_CLASSIFIER = RELEASED["parameters"]["HIKClassifier"]
_CLASSIFIER[_CLASSIFIER.index("*tol=0.001")] = "*tol=None"


def parameters(function):
    """Each as in a signature without annotations: "*name=default" can be given only by name."""
    bare = inspect.signature(function).parameters.values()
    return [
        "*" * (each.kind == each.KEYWORD_ONLY) + str(each.replace(annotation=each.empty))
        for each in bare
    ]


def flags(name):
    """A command's arguments in order, and each spelling of its options, with what they take."""
    command = main.get_command(click.Context(main), name)
    arguments, options = [], {}
    for each in command.params:
        info = each.to_info_dict()
        takes = [info["nargs"], info["required"], info["multiple"], repr(info["default"])]
        if isinstance(each, click.Argument):
            arguments.append(takes)
        else:
            spellings = each.opts + each.secondary_opts
            choices = sorted(getattr(each.type, "choices", []))
            options |= {flag: [*takes, each.is_flag, choices] for flag in spellings}
    return arguments, options


@pytest.mark.parametrize("name", RELEASED["parameters"])
def test_released_parameters_keep_their_place_and_default(name):
    store = type(streamhik.open_store(FIXTURES / "store-v1.zarr"))
    first, *rest = name.split(".")
    function = reduce(getattr, rest, store if first == "Store" else getattr(streamhik, first))
    released, now = RELEASED["parameters"][name], parameters(function)
    positional = [each for each in released if not each.startswith("*")]
    assert now[: len(positional)] == positional
    if name in ("HIKClassifier.fit", "cross_validate"):  # which take these by name, in a dict
        now += [f"*{each}={getattr(ReadOptions, each)}" for each in READING]
    assert set(released) <= set(now)
    assert all("=" in each or each.startswith("**") for each in set(now) - set(released))


@pytest.mark.parametrize("name", RELEASED["commands"])
def test_released_flags_keep_their_place_and_default(name, monkeypatch):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")  # finding a command sets it
    arguments, options = flags(name)
    released_arguments, released_options = RELEASED["commands"][name]
    if name == "train":  # MODEL may be left out, which click knows as DATA being optional
        assert [each[0] for each in arguments] == [each[0] for each in released_arguments]
    else:
        assert arguments == released_arguments
    for flag, (*takes, choices) in released_options.items():
        assert options[flag][:-1] == takes, flag
        assert set(choices) <= set(options[flag][-1]), flag
