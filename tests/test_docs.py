"""The manual against the product: its examples run, its commands parse, its links and references are true.

The Python blocks of a page run in order, in one namespace, in a folder that has `examples/` and a
CartPole run at `runs/cartpole`. A block fenced with `title="needs an extra"` is only compiled.
"""

import pkgutil
import re
import shlex
import shutil
import tomllib
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import jax
import pytest

import jaxpg
from docs import reference
from jaxpg.cli import main, train
from jaxpg.cli.options import given_settings
from jaxpg.config.checks import check_budget
from jaxpg.config.fields import SETTINGS
from jaxpg.studies.file import expand
from tests.agents.tables import Squad
from tests.probes import slow_case

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]

_FENCE = re.compile(r"^( *)```(\w*)(.*)\n((?s:.*?))^\1```$", re.MULTILINE)


class Block(NamedTuple):
    line: int
    title: str
    code: str


def read(page):
    return page.read_text("utf-8")


def blocks(page, *languages):
    text = read(page)
    return [
        Block(text.count("\n", 0, found.start(4)), found[3], re.sub(f"(?m)^{found[1]}", "", found[4]))
        for found in _FENCE.finditer(text)
        if found[2] in languages
    ]


def prose(page):
    return _FENCE.sub("", read(page))


def each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


# Examples


@pytest.fixture(scope="module")
def cartpole_run(tmp_path_factory):
    """With the preset's shapes, so that the examples find its programs in the compilation cache."""
    folder = tmp_path_factory.mktemp("docs") / "cartpole"
    jaxpg.train(jaxpg.preset("CartPole-v1").replace(total_steps=4096), folder)
    return folder


@pytest.fixture
def workplace(tmp_path, monkeypatch, cartpole_run):
    shutil.copytree(cartpole_run, tmp_path / "runs" / "cartpole")
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    # Its options would outlast the test and cannot all be undone, so only its arguments are checked.
    checked_only = mock.create_autospec(jaxpg.configure)
    monkeypatch.setattr(jaxpg, "configure", checked_only, raising=False)
    monkeypatch.setattr("jaxpg.runs.configure.configure", checked_only)


def run_examples(page):
    namespace = {"__name__": "__main__"}
    for block in blocks(page, "python"):
        if excerpt := re.search(r'title="(examples/.*)"', block.title):
            assert re.sub(r"(?m)^ +", "", block.code) in re.sub(r"(?m)^ +", "", read(ROOT / excerpt[1]))
            continue
        code = compile("\n" * block.line + block.code, page, "exec")  # a traceback names the page's own line
        if 'title="needs an extra"' not in block.title:
            exec(code, namespace)
    return namespace


_MANY_RUNS = ("library.md", "algorithms.md", "gymnasium.md", "schedules.md")
_WITH_EXAMPLES = [page for page in PAGES if blocks(page, "python") and page.name not in reference.PAGES]


@each([slow_case(page) if page.name in _MANY_RUNS else page for page in _WITH_EXAMPLES])
def test_the_examples_run(page, workplace):
    run_examples(page)


@pytest.mark.extras
def test_the_recipe_for_optuna_prunes_and_finds_a_rate(workplace):
    (recipe,) = [block.code for block in blocks(DOCS / "sweeps.md", "python") if "optuna" in block.code]
    exec(recipe, namespace := {"jaxpg": jaxpg})
    study = namespace["study"]
    assert {trial.state.name for trial in study.trials} == {"COMPLETE", "PRUNED"}
    assert study.best_value > 200


@each([page for page in PAGES if blocks(page, "toml")])
def test_the_settings_files_are_accepted(page):
    for block in blocks(page, "toml"):
        settings = tomllib.loads(block.code)
        if "variants" in settings:
            expand(settings)
        elif settings.keys() & SETTINGS.keys():
            jaxpg.Config(**settings)


# Commands


def shell_commands(page):
    """The arguments of each `jaxpg` command in a shell block, with 1 for every variable."""
    for block in blocks(page, "sh", "bash", "console"):
        for line in block.code.replace("\\\n", " ").splitlines():
            if found := re.match(r"[^#]*?(?<![\w\"-])jaxpg ([^|&;>']*)", line):
                yield shlex.split(re.sub(r"\$\{?\w+\}?", "1", found[1]), comments=True)


@each([page for page in PAGES if any(shell_commands(page))])
def test_the_commands_are_accepted(page):
    for words in shell_commands(page):
        print("jaxpg", *words)  # pytest shows it on a failure
        if not {"--help", "--version"} & set(words):
            args = main._parse(words)
            given = given_settings(args)
            if args.command == "train" and not args.config and "init_from" not in given:
                check_budget(train.resolve(args))


@each(PAGES)
def test_the_commands_and_flags_in_the_text_exist(page, capsys):
    """They may be partial, or have placeholders for values."""
    for command, rest in re.findall(r"`jaxpg ([a-z][a-z-]*)([^`]*)`", prose(page)):
        assert command in main.COMMANDS
        with pytest.raises(SystemExit):
            main._parse([command, "--help"])
        known = re.findall(r"--[a-z-]+", capsys.readouterr().out)
        assert set(re.findall(r"--[a-z][a-z-]*", rest)) <= set(known), f"jaxpg {command}{rest}"


# Links


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    targets = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [target for target in targets if "://" not in target]


@each([*PAGES, ROOT / "CONTRIBUTING.md"])
def test_the_links_and_pictures_lead_somewhere(page):
    def leads_somewhere(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    broken = {link for link in links(page) if not leads_somewhere(link)}
    assert not broken, ", ".join(sorted(broken))


def test_the_readme_links_to_every_page():
    assert {f"docs/{page.name}" for page in PAGES[1:]} <= set(links(PAGES[0]))


def test_the_architecture_names_functions_where_they_are():
    named = re.findall(r"(?m)^\| `([\w.]+)` \| `(\S+\.py)` \|", read(DOCS / "architecture.md"))
    assert named
    for name, file in named:
        for part in name.split("."):
            assert re.search(rf"(def|class) {part}\b", read(ROOT / "jaxpg" / file)), f"{name} in {file}"


def test_the_architecture_names_every_layer_and_only_files_that_exist():
    text = read(DOCS / "architecture.md")
    layers = {module.name for module in pkgutil.iter_modules(jaxpg.__path__)} - {"__main__"}
    assert set(re.findall(r"(?m)^\| `(\w+)` \| [^|]* \|$", text)) == layers
    for file in re.findall(r"[\w/-]+\.(?:py|toml)\b", text):
        assert (ROOT / "jaxpg" / file).exists() or (ROOT / file).exists(), file


def test_the_mathematics_names_functions_that_exist():
    named = re.findall(r"`((?:exact|math|algorithms|Iteration)\.[\w.]+)`", prose(DOCS / "mathematics.md"))
    assert named
    for name in named:
        pkgutil.resolve_name(f"jaxpg.{name}")


# The guides


GUIDES = [page for page in PAGES[1:] if page.name not in reference.PAGES]


def test_the_guides_stay_short():
    assert sum(len(read(page).split()) for page in GUIDES) <= 20_000


@each(GUIDES)
def test_a_guide_opens_with_an_example(page):
    assert "```" in read(page).partition("\n## ")[0]


def test_every_figure_is_shown():
    shown = {Path(link).name for page in PAGES for link in links(page)}
    assert {figure.name for figure in (DOCS / "figures").iterdir()} <= shown


def test_the_citation_is_of_this_version():
    assert f"\nversion: {jaxpg.__version__}\n" in read(ROOT / "CITATION.cff")


# The references


@pytest.mark.parametrize("name", reference.PAGES)
def test_the_references_follow_from_the_source(name):
    assert read(DOCS / name) == reference.PAGES[name](), "run `python -m docs.reference`"


def test_the_references_have_every_setting_and_public_name():
    assert set(re.findall(r"(?m)^\| `(\w+)`", read(DOCS / "settings.md"))) == set(SETTINGS)
    listed = re.findall(r"(?m)^### (\w+)", read(DOCS / "api.md"))
    assert set(listed) == set(jaxpg.__all__)


def test_the_names_of_the_released_manual_are_still_listed():
    api = read(DOCS / "api.md")
    for name in read(ROOT / "tests" / "data" / "released-names.txt").split():
        owner, member = name.split(".")
        if owner in ("jaxpg", "exact"):
            assert f"### {name.removeprefix('jaxpg.')}\n" in api
        else:
            kinds = "|".join(kind.__name__ for kind in getattr(jaxpg, owner).__mro__)
            assert re.search(rf"`({kinds})\.{member}\b", api), name


def test_every_option_of_a_built_in_algorithm_is_explained():
    for name in reference.SECTIONS["Algorithms"].split():
        entry = read(DOCS / "api.md").partition(f"### {name}\n")[2].partition("\n##")[0]
        assert set(re.findall(r"(?m)^\| `(\w+)`", entry)) == set(getattr(jaxpg, name).default_options)


def test_every_listed_member_exists(cartpole_run):
    """A docstring can name an attribute that is gone."""
    config = jaxpg.preset("CartPole-v1")
    trainer = jaxpg.make_trainer(config)
    instances = {
        "Trainer": trainer,
        "Learner": trainer.algorithm,
        "Iteration": trainer.now(trainer.init(jax.random.key(0))),
        "Policy": jaxpg.load_policy(cartpole_run),
        "Environment": jaxpg.make_env(config.env),
        "Team": Squad(),
    }
    for owner, member in re.findall(r"(?m)^- \*\*`(\w+)\.(\w+)[`(]", read(DOCS / "api.md")):
        assert hasattr(instances.get(owner) or getattr(jaxpg, owner), member), f"{owner}.{member}"
