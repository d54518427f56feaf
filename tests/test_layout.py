from collections import Counter

from scenario_fixtures import CHECKOUT_DIRECTORY

MAX_MODULES_PER_DIRECTORY = 20


def test_no_directory_has_more_than_20_modules():
    module_counts = Counter(
        path.parent
        for root in ("src", "tests", "benchmarks", "examples")
        for path in (CHECKOUT_DIRECTORY / root).rglob("*.py")
    )
    directory, module_count = module_counts.most_common(1)[0]
    assert module_count <= MAX_MODULES_PER_DIRECTORY, directory
