"""What the install files promise."""

import configparser
from collections import Counter
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]


def requirements(text):
    return [Requirement(line) for line in text.splitlines() if line and not line.startswith("#")]


@pytest.mark.parametrize(("python", "system"), [("3.11", "linux"), ("3.14", "darwin"), ("3.13", "win32")])
def test_every_system_has_one_pin_for_each_dependency(python, system):
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    pins = [
        pin
        for pin in requirements((ROOT / "constraints.txt").read_text())
        if not pin.marker or pin.marker.evaluate({"python_version": python, "sys_platform": system})
    ]
    assert set(Counter(pin.name for pin in pins).values()) == {1}
    versions = {canonicalize_name(pin.name): next(iter(pin.specifier)).version for pin in pins}
    for needed in requirements(setup["options"]["install_requires"]):
        assert versions[canonicalize_name(needed.name)] in needed.specifier


def test_every_package_is_installed():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    found = {".".join(file.parent.relative_to(ROOT).parts) for file in ROOT.glob("tfcyto/**/__init__.py")}
    assert set(setup["options"]["packages"].split()) == found | {"tfcyto.cli", "tfcyto.configs"}
