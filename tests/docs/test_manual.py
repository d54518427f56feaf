"""Runs the manual's examples. CONTRIBUTING.md describes which code blocks run, and how."""

import re
import shlex
import shutil
import subprocess
import tomllib
from dataclasses import dataclass
from pathlib import Path

import libsumo
import pytest
import sumo

import rightofway
from rightofway.cli import main
from rightofway.cli.application import app
from rightofway.scenario.builders import Grid, build
from rightofway.studies.config import read_settings
from rightofway.tasks.registry import get_task_class
from rightofway.tasks.signals.config import PRETRAINED_FILE

CHECKOUT_DIRECTORY = Path(__file__).parents[2]
MANUAL_PAGES = sorted((CHECKOUT_DIRECTORY / "docs").glob("*.md"))
ROOT_PAGES = [CHECKOUT_DIRECTORY / f"{name}.md" for name in ("README", "CONTRIBUTING", "CHANGELOG")]
CODE_BLOCK_PATTERN = re.compile(
    r"^(?:<!-- not run: (?P<reason>[^\n]+) -->\n)?```(?P<language>\w*)\n(?P<code>.*?)^```$",
    re.DOTALL | re.MULTILINE,
)
# Substitutions that shrink the budgets of executed blocks.
BUDGET_SUBSTITUTIONS = {
    r"(falsify .*)--minutes \d+": r"\1--minutes 0.01",
    r"--(minutes|steps) \d+(?![\d.])": "--steps 1",
    r"--seconds \d+": "--seconds 60",
    r"--seeds 101-110": "--seeds 101",
    r"\bseconds=\d+": "seconds=60",
    r"range\(101, 111\)": "[101]",
    r"num_envs=\d+": "num_envs=4",
    r"total_steps = [\d_]+": "total_steps = 1",
    r"trips=2": "trips=1",
    r"trips\) < 2": "trips) < 1",
}


@dataclass(frozen=True)
class CodeBlock:
    page: Path
    line_number: int
    language: str
    code: str
    skip_reason: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line_number}"

    @property
    def is_executable(self):
        is_tutorial = self.page.name.startswith("tutorial-")
        return self.language == "python" or (self.language == "sh" and is_tutorial)


def read_code_blocks(page):
    text = page.read_text("utf-8")
    return [
        CodeBlock(
            page,
            text.count("\n", 0, match.start("code")) + 1,
            match["language"],
            match["code"],
            match["reason"],
        )
        for match in CODE_BLOCK_PATTERN.finditer(text)
    ]


def split_commands(code):
    lines = code.replace("\\\n", " ").splitlines()
    commands = [shlex.split(line.removeprefix("./run "), comments=True) for line in lines]
    return [command for command in commands if command]


def shrink_budgets(code):
    for pattern, replacement in BUDGET_SUBSTITUTIONS.items():
        code = re.sub(pattern, replacement, code)
    return code


def compile_python(block, code):
    """Compile `code` so that tracebacks give the page's own line numbers."""
    return compile("\n" * (block.line_number - 1) + code, block.page, "exec")


def run_command(program, *arguments):
    if program == "sumo":
        subprocess.run([Path(sumo.SUMO_HOME, "bin", "sumo"), *arguments], check=True)
        return
    assert program == "rightofway"
    try:
        main(list(arguments))
    except SystemExit as exit_request:
        assert not exit_request.code


CODE_BLOCKS = [block for page in (*ROOT_PAGES, *MANUAL_PAGES) for block in read_code_blocks(page)]
RUNNABLE_BLOCKS = [block for block in CODE_BLOCKS if block.is_executable and not block.skip_reason]


def select_blocks(language):
    return [block for block in CODE_BLOCKS if block.language == language]


@pytest.fixture
def example_directory(tmp_path, monkeypatch):
    """A working directory with small stand-ins for the files that the examples name."""
    monkeypatch.chdir(tmp_path)
    build(Grid(seconds=60), tmp_path).rename("city.sumocfg")
    Path("out").mkdir()
    shutil.copy(PRETRAINED_FILE, "out/controller.safetensors")
    yield tmp_path
    if libsumo.isLoaded():
        libsumo.close()


def create_counts_file():
    page_text = (CHECKOUT_DIRECTORY / "docs/own-network.md").read_text("utf-8")
    Path("counts.csv").write_text(re.search(r"```csv\n(.*?)```", page_text, re.DOTALL)[1])


def create_driver_file():
    Path("runs/town").mkdir(parents=True)
    get_task_class("driving").controller_class("plan").save(
        Path("runs/town/controller.safetensors")
    )


def create_racer_file():
    run_command("rightofway", "race", "--steps", "1", "--out", "runs/race")


SETUP_BY_PAGE = {
    "own-network.md": create_counts_file,
    "driving.md": create_driver_file,
    "racetrack.md": create_racer_file,
}


@pytest.mark.parametrize(
    "page", dict.fromkeys(block.page for block in RUNNABLE_BLOCKS), ids=lambda page: page.name
)
def test_examples_run(page, example_directory):
    if set_up_page := SETUP_BY_PAGE.get(page.name):
        set_up_page()
    namespace = {"__name__": "__main__"}
    for block in (block for block in RUNNABLE_BLOCKS if block.page == page):
        code = shrink_budgets(block.code)
        if block.language == "python":
            exec(compile_python(block, code), namespace)
        else:
            for command in split_commands(code):
                run_command(*command)


@pytest.mark.parametrize("block", [block for block in CODE_BLOCKS if block.skip_reason], ids=str)
def test_marked_example_is_reported_as_skipped(block):
    assert block.is_executable, "the marker has no effect on this block"
    if block.language == "python":
        compile_python(block, block.code)
    pytest.skip(f"{block} {block.skip_reason}")


@pytest.mark.parametrize("block", select_blocks("sh"), ids=str)
def test_commands_parse_and_scripts_exist(block):
    for command in split_commands(block.code):
        if command[0] == "rightofway":
            app.parse_args(command[1:], exit_on_error=False, print_error=False)
        for word in command:
            if word.startswith(("benchmarks/", "examples/")):
                assert (CHECKOUT_DIRECTORY / word).exists()


def test_documented_config_file_is_valid(tmp_path):
    (block,) = (block for block in select_blocks("toml") if block.page.name == "studies.md")
    (config_path := tmp_path / "config.toml").write_text(block.code)
    assert read_settings(config_path).algo == "dqn"


def test_every_code_block_has_a_known_language():
    languages = {"csv", "python", "sh", "text", "toml", "xml"}
    assert [str(block) for block in CODE_BLOCKS if block.language not in languages] == []


def test_api_reference_covers_the_package_exports():
    page_text = (CHECKOUT_DIRECTORY / "docs/api.md").read_text("utf-8")
    documented_names = set(re.findall(r"^::: rightofway\.(\w+)$", page_text, re.MULTILINE))
    assert set(rightofway.__all__) <= documented_names


@pytest.mark.parametrize("page_name", ["architecture.md", "extending.md"])
def test_developer_pages_name_existing_code(page_name):
    source_paths = list((CHECKOUT_DIRECTORY / "src").rglob("*.py"))
    source_text = "\n".join(path.read_text("utf-8") for path in source_paths)
    identifiers = set(re.findall(r"\w+", source_text))
    page_text = (CHECKOUT_DIRECTORY / "docs" / page_name).read_text("utf-8")
    file_names = re.findall(r"`([\w/]+\.py)`", page_text)
    assert [name for name in file_names if not any(path.match(name) for path in source_paths)] == []
    symbols = re.findall(r"`@?(\w+)(?:\.(?!py`|toml`)(\w+))?`", page_text)
    assert {name for symbol in symbols for name in symbol if name} - identifiers == set()


def test_site_navigation_lists_every_page():
    site_config = tomllib.loads((CHECKOUT_DIRECTORY / "zensical.toml").read_text("utf-8"))
    listed_names = re.findall(r"[\w-]+\.md", str(site_config["project"]["nav"]))
    assert sorted(listed_names) == [page.name for page in MANUAL_PAGES]


@pytest.mark.parametrize("page", ROOT_PAGES, ids=lambda page: page.name)
def test_links_outside_the_site_resolve(page):
    """The strict site build checks the links under docs/, but does not read these pages."""
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target_path = page.parent / (target or page.name)
        assert target_path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.+)", target_path.read_text("utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]
            assert anchor in slugs, f"{target} has no heading #{anchor}"
