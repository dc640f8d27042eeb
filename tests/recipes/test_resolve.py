import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pcssl.encoders import ENCODERS
from pcssl.errors import PcsslError
from pcssl.methods import METHODS
from pcssl.recipes import recipe_names
from pcssl.recipes.recipe import recipe_text
from pcssl.recipes.resolve import resolve
from pcssl.recipes.tables import dotted_keys, parse_assignment


def resolve_with(*assignments, recipe=None):
    return resolve(recipe, {"method": "pointsmile"} | dict(map(parse_assignment, assignments)))


@pytest.fixture
def recipe(tmp_path):
    return tmp_path / "recipe.toml"


def test_demo_gets_a_short_budget_and_real_data_the_full_one():
    demo, real = resolve_with(), resolve_with("data=shapes")
    assert (real.encoder.name, real.epochs, real.points, real.batch_size) == (
        "dgcnn",
        200,
        1024,
        64,
    )
    assert (real.optimizer.name, real.optimizer.lr, real.schedule.name) == ("adam", 1e-3, "cosine")
    assert demo.epochs * demo.points < real.epochs * real.points / 20


@pytest.mark.parametrize("method", METHODS.names)
def test_the_defaults_have_what_led_the_search(method):
    best, found = resolve("best"), resolve(None, {"method": method, "data": "shapes"})
    assert found.method.local["crops"] == (0 if method == "byol" else best.method.local["crops"])
    assert (found.stages, found.calibrate) == ([(160, 256), (40, 1024)], True)
    cuts = {"crop_probability", "drop_probability"} if method == "pointsmile" else set()
    assert found.views.easy.model_dump(exclude=cuts) == best.views.easy.model_dump(exclude=cuts)


def test_overrides_beat_the_recipe_which_beats_the_defaults(recipe):
    recipe.write_text('epochs = 7\npoints = 99\noptimizer = "sgd"\n[views.easy]\nrotation = "any"')
    resolved = resolve_with("epochs=3", "optimizer.lr=0.1", recipe=recipe)
    assert (resolved.epochs, resolved.points) == (3, 99)
    assert (resolved.optimizer.name, resolved.optimizer.lr) == ("sgd", 0.1)
    assert (resolved.views.easy.rotation, resolved.views.easy.scale) == ("any", (0.67, 1.5))


def test_hard_views_come_on_top_of_easy_ones():
    views = resolve_with("views.easy.rotation=none", "views.hard.jitter_sigma=0.03").views
    assert (views.easy.crop_probability, views.hard_policy.crop_probability) == (0, 1)
    assert (views.easy.jitter_sigma, views.hard_policy.jitter_sigma) == (0.01, 0.03)
    assert views.hard_policy.rotation == "none"


@pytest.mark.parametrize("encoder", ENCODERS.names)
@pytest.mark.parametrize(
    "source", [{"method": name} for name in METHODS.names] + list(recipe_names()), ids=str
)
def test_a_runs_config_gives_the_same_settings_back(recipe, source, encoder):
    published, overrides = (
        (source, {"method": "simclr"} if source == "short" else {})
        if isinstance(source, str)
        else (None, source)
    )
    resolved = resolve(published, overrides | {"encoder": encoder, "data": "my shapes"})
    recipe.write_text(recipe_text(resolved))
    assert resolve(recipe) == resolved


def test_a_config_can_be_reused_with_another_encoder(recipe):
    recipe.write_text(recipe_text(resolve_with("encoder.k=7", "epochs=5")))
    resolved = resolve(recipe, {"encoder": "pointnet"})
    assert resolved.encoder == resolve_with("encoder=pointnet").encoder
    assert resolved.epochs == 5


def test_pointmoment_paper_keeps_the_published_values():
    paper = resolve("pointmoment-paper")
    assert (paper.epochs, paper.points, paper.batch_size, paper.encoder.k) == (200, 2048, 48, 40)
    assert (paper.optimizer.name, paper.optimizer.weight_decay) == ("adam", 1e-6)
    assert paper.schedule.warmup * paper.epochs == 10
    assert (paper.method.hidden_width, paper.method.embedding_width) == (4096, 512)
    assert paper.curriculum.hard_share(99, 100) == 0


@pytest.mark.parametrize(
    ("encoder", "optimizer", "decay", "last_width"),
    [("dgcnn", "adam", 1e-4, 512), ("pointnet-tnet", "sgd", 1e-6, 1024)],
)
def test_pointsmile_paper_follows_the_encoder(encoder, optimizer, decay, last_width):
    paper = resolve("pointsmile-paper", {"encoder": encoder})
    assert (paper.optimizer.name, paper.optimizer.weight_decay) == (optimizer, decay)
    assert (paper.optimizer.lr, paper.epochs, paper.batch_size) == (1e-3, 200, 80)
    assert paper.encoder.widths[-1] == last_width
    assert paper.views.easy.perturb_sigma == 0


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("1e-3", 1e-3),
        ("false", False),
        ("sgd", "sgd"),
        ('"12"', "12"),
        ("[2, 3]", [2, 3]),
        ("2,3", [2, 3]),
        ("", []),
        ("a=b/c d", "a=b/c d"),
    ],
)
def test_an_assignments_value_is_toml_or_bare_text(text, value):
    assert parse_assignment(f"key = {text}") == ("key", value)


BAD_SETTINGS = {
    "epocs=3": "Unknown setting 'epocs'. Did you mean 'epochs'",
    "batch-size=3": "Did you mean 'batch_size'",
    "lr=0.1": "Did you mean 'optimizer.lr'",
    "optimiser.lr=0.1": "Did you mean 'optimizer.lr'",
    "views.hard.crop_probabilty=1": "Did you mean 'crop_probability'",
    "method.orders=[2]": r"Unknown setting 'method.orders'\. \[method\] has name, shared_pass",
    "zzz=1": "The settings are seed, epochs",
    "epochs": "KEY=VALUE",
    "epochs=0": "epochs = 0: it should be greater than 0",
    "batch_size=1": "batch_size = 1",
    "optimizer.lr=nan": "optimizer.lr = nan: it should be a finite number",
    "precision=half": "'float32' or 'bfloat16'",
    "probe.every=0": "probe.every = 0",
    "encoder.k=0": "encoder.k = 0",
    "views.hard.rotation=left": "views.hard.rotation = 'left'",
    "method=pointmoment method.orders=2": "method.orders = 2: it should be a list",
    "views=3": "views = 3",
    "data=7": "data = 7: it should be a path",
    "method=pointsmil": "Unknown method 'pointsmil'. Did you mean 'pointsmile'",
    "encoder=PointNet": "Unknown encoder 'PointNet'. Did you mean 'pointnet'",
    "method.feature_weight=0 method.class_weight=0": "both 0",
    "method=pointmoment method.orders=2,2": "list each order once",
    "method=pointmoment method.orders=1,2": "method.orders = 1",
    "method=pointmoment method.embedding_width=2": "order 3 needs",
    "method=pointmoment method.order_weights=[1]": "one entry for each",
    "method=pointmoment method.orders=[] method.invariance_weight=0": "every loss term is off",
}


@pytest.mark.parametrize("assignments", BAD_SETTINGS)
def test_a_bad_setting_is_named_with_its_cure(assignments):
    with pytest.raises(PcsslError, match=BAD_SETTINGS[assignments]):
        resolve_with(*assignments.split())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("epochs = ", "not valid TOML"),
        ("pcssl_format = 2", "format 2.*Upgrade"),
        ('standalone = "yes"', "true or false"),
        ("for_encoder = 1", "must hold tables"),
        ("[for_encoder.dgcn]", "Did you mean 'dgcnn'"),
        ("[for_encoder.pointnet]\nepocs = 1", "Did you mean 'epochs'"),
        ('method = "pointmoment"', "is for the method pointmoment"),
    ],
)
def test_a_bad_recipe_is_refused(recipe, text, cause):
    recipe.write_text(text)
    with pytest.raises(PcsslError, match=cause):
        resolve_with("encoder=pointnet", recipe=recipe)


def test_a_recipe_saved_on_windows_reads_the_same(recipe):
    recipe.write_bytes("\ufeffepochs = 7\r\n\r\n[optimizer]\r\nlr = 0.5\r\n".encode())
    assert resolve_with(recipe=recipe) == resolve_with("epochs=7", "optimizer.lr=0.5")


def test_a_missing_recipe_or_method_lists_the_choices():
    with pytest.raises(PcsslError, match="Did you mean 'pointsmile-paper'"):
        resolve("pointsmile_paper")
    with pytest.raises(PcsslError, match="--method pointsmile or pointmoment"):
        resolve()


KEYS = list(dotted_keys(tomllib.loads(recipe_text(resolve_with()))))
SCALARS = st.integers() | st.floats() | st.booleans() | st.sampled_from(["", "auto", "x"])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from([*KEYS, *sorted({key.rpartition(".")[0] for key in KEYS})]),
    SCALARS | st.lists(SCALARS, max_size=3) | st.dictionaries(st.just("name"), SCALARS),
)
def test_any_value_is_refused_in_one_line_or_can_be_written(key, value):
    try:
        outcome = recipe_text(resolve(None, {"method": "pointsmile", key: value}))
    except PcsslError as error:
        outcome = str(error)
    assert outcome.startswith("pcssl_format = 1\n") or "\n" not in outcome
