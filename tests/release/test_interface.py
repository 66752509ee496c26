"""Calls and command lines that worked in the release still do. Additions are allowed."""

import pytest

import gpuaug
from tests.release import interface, recorded

RECORDED = recorded.interface()


def test_names_signatures_and_bases():
    broken = list(interface.broken_names(interface.names(), RECORDED["names"]))
    assert not broken, "\n".join(broken)


def test_documented_attributes(folder):
    instances = interface.instances(folder)
    missing = [
        f"{owner}.{name}"
        for owner, names in interface.DOCUMENTED_ATTRIBUTES.items()
        for name in names
        if not hasattr(instances[owner], name)
    ]
    assert not missing


def test_a_missing_dataset_is_also_a_file_not_found_error(tmp_path):
    with pytest.raises(gpuaug.DatasetError) as raised:
        gpuaug.datasets.load(tmp_path / "absent")
    assert isinstance(raised.value, FileNotFoundError)


@pytest.mark.parametrize("command", RECORDED["commands"])
def test_flags(command):
    commands = interface.commands()
    assert command in commands
    broken = list(interface.broken_flags(commands[command], RECORDED["commands"][command]))
    assert not broken, "\n".join(broken)


@pytest.mark.parametrize(
    ("changed", "complaint"),
    [
        (lambda a, b=1, new=0, *, c=2, newer=0, d=3, **more: 0, None),
        (lambda a=0, b=1, *, c=2, d=3: 0, None),
        (lambda a, b=1, *, c=2: 0, "d is gone"),
        (lambda a, new=0, b=1, *, c=2, d=3: 0, "b moved from position 1 to 2"),
        (lambda a, b=1, *, d=3, c=2: 0, "the order is now a, b, d, c"),
        (lambda a, *, b=1, c=2, d=3: 0, "b was POSITIONAL_OR_KEYWORD, and is now KEYWORD_ONLY"),
        (lambda a, b=5, *, c=2, d=3: 0, "the default of b was 1, and is now 5"),
        (lambda a, b, *, c=2, d=3: 0, "the default of b was 1, and is now gone"),
        (lambda a, b=1, *, c=2, d=3, new: 0, "new is new and has no default"),
    ],
)
def test_which_changes_to_a_signature_count(changed, complaint):
    released = interface.parameters(lambda a, b=1, *, c=2, d=3: 0)
    found = list(interface.broken_parameters(interface.parameters(changed), released))
    assert found == ([complaint] if complaint else [])
