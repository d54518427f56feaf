import re

import numpy as np
import pytest

from rightofway.errors import InputError
from rightofway.learn.settings import PpoSettings
from rightofway.scenario.builders import Corridor, Counts, Grid, Ring
from rightofway.studies.config import Settings


@pytest.mark.parametrize(
    ("settings_class", "name", "value", "allowed"),
    [
        (Grid, "lull_veh_h", -1, "a number from 0 to 7200"),
        (Grid, "arrivals", "often", "'random' or 'steady'"),
        (Corridor, "bus_headway_s", 5, "an integer from 60 to 86400"),
        (Ring, "learners", 23, "an integer from 0 to 22"),
        (Counts, "junction", "Main St", "a list of items, each a string"),
        (Counts, "network", 3, "a path"),
        (PpoSettings, "hidden", [8, 0], "a list of 0 to 16 items, each an integer from 1 to 4096"),
        (Settings, "minutes", 0, "a number above 0 and at most 10080"),
        (Settings, "portable", 1, "true or false"),
        (Settings, "min_red_s", 31, "a number from 1 to 30"),
    ],
)
def test_error_names_the_setting_its_value_and_the_allowed_values(
    settings_class, name, value, allowed
):
    with pytest.raises(InputError, match=re.escape(f"{name} is {value!r}: it must be {allowed}")):
        settings_class(**{name: value})


def test_numpy_scalars_and_lists_become_hashable_builtins():
    settings = PpoSettings(batch=np.int64(8), clip=np.float32(0.5), hidden=[np.int32(4), 4])
    assert repr(settings) == repr(PpoSettings(batch=8, clip=0.5, hidden=(4, 4)))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"min_rate_veh_h": 1000}, "above max_rate_veh_h"),
        ({"connected_share": 0.5}, "sensing is cameras"),
        ({"imitation_share": 0.5, "controls": "full"}, "controls is full"),
    ],
)
def test_study_settings_check_the_constraints_of_every_task(values, message):
    with pytest.raises(InputError, match=message):
        Settings(**values)
