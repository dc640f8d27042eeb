import re
import tomllib
from pathlib import Path

import pytest

from pcssl.methods import METHODS
from pcssl.recipes.recipe import recipe_text
from pcssl.recipes.resolve import resolve
from pcssl.recipes.tables import dotted_keys, parse_assignment

DOCS = Path(__file__).parents[2] / "docs"
SETTINGS, METHOD_PAGE = ((DOCS / f"{page}.md").read_text() for page in ("settings", "methods"))


@pytest.mark.parametrize("method", METHODS.names)
def test_every_setting_is_in_the_docs(method):
    keys = dotted_keys(tomllib.loads(recipe_text(resolve(None, {"method": method}))))
    names = {key.removeprefix("method.") for key in keys if not key.startswith("views.")}
    assert {name for name in names if name not in SETTINGS + METHOD_PAGE} == set()


@pytest.mark.parametrize(
    ("method", "row"), re.findall(r"\| (Point\w+), .* \| (.*) \|", METHOD_PAGE)
)
def test_each_documented_ablation_changes_the_settings(method, row):
    default = {"method": method.lower()}
    for assignment in re.findall("`(.*?)`", row):
        assert resolve(None, default | dict([parse_assignment(assignment)])) != resolve(
            None, default
        )


def test_the_documented_recipe_works(tmp_path):
    (tmp_path / "recipe.toml").write_text(re.search("```toml\n(.*?)```", SETTINGS, re.DOTALL)[1])
    settings = resolve(tmp_path / "recipe.toml")
    assert (settings.encoder.k, settings.views.hard_policy.rotation) == (40, "any")
