import pytest

import rightofway
from rightofway.cli import main
from rightofway.errors import DivergedError, InputError, SimulatorError, WorkerError


@pytest.mark.parametrize("error_class", [InputError, SimulatorError, WorkerError, DivergedError])
def test_an_expected_failure_exits_with_its_message_alone(error_class, monkeypatch):
    def raise_error(*arguments, **options):
        raise error_class("the cause")

    monkeypatch.setitem(vars(rightofway), "study", raise_error)
    with pytest.raises(SystemExit) as exit_info:
        main(["study", "grid"])
    assert exit_info.value.code == "rightofway: the cause"
    assert issubclass(error_class, InputError) == (error_class is InputError)
