"""Small studies for the tests of the report, the exports and the viewer."""

from dataclasses import replace

from rightofway import load_scenario
from rightofway.cluster.local_pool import Pool
from rightofway.studies.finalization import Trained, finalize_study
from rightofway.studies.output_directory import OutputDirectory
from rightofway.studies.progress import Progress
from rightofway.tasks.api import load_controller
from rightofway.tasks.base.task_spec import ComparisonSpec
from rightofway.tasks.registry import choose_task

INJECTION_PAYLOAD = "=1+1</script><img/src=x/onerror=console.error(1)>"
JAM_DETECTORS = """<additional>
  <laneAreaDetector id="north" lane="nc_0" pos="0" endPos="-0.1" period="60" file="jams.xml"
    timeThreshold="0" speedThreshold="1.39"/>
  <inductionLoop id="loop" lane="nc_0" pos="-100" period="300" file="loops.xml"/>
</additional>"""


def create_report(scenario, controller, out, seeds, seconds=None):
    """Write a study's results and files for `controller`, with no training or selection."""
    loaded_scenario = load_scenario(scenario, seconds)
    task_class = choose_task(loaded_scenario, None, [controller])
    task = task_class(
        task_class.prepare_scenario(loaded_scenario),
        load_controller(controller, task_class.spec.name).config,
    )
    task.spec = replace(task.spec, comparison=ComparisonSpec())
    prepared_controller, output_directory = (
        task.prepare_controller(load_controller(controller, task_class.spec.name)),
        OutputDirectory(out, loaded_scenario.config),
    )
    prepared_controller.save(output_directory.controller)
    record = {
        "delivered": prepared_controller.kind,
        "settings": {"seconds": seconds},
        "training": [],
    }
    trained = Trained(prepared_controller, output_directory, record | {"notes": []}, {})
    return finalize_study(str(scenario), task, trained, Pool(), Progress(), seeds)
