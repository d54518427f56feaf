"""The charts of a fleet's report, from its recorded trajectories."""

from rightofway.engine.trajectory import QUEUE_SPEED_M_S, Trajectories
from rightofway.scenario.network import Network
from rightofway.tasks.base.report_sections import ChartGroup, ReportSections
from rightofway.tasks.base.traffic_flow_charts import (
    Carriageway,
    create_time_chart,
    create_time_series,
    find_busiest_road,
)

_PERIOD_S = 15.0


def build_report_sections(
    network: Network, lane_m: float, trajectories_by_controller: dict[str, Trajectories]
) -> ReportSections:
    road = Carriageway(
        network, find_busiest_road(network, next(iter(trajectories_by_controller.values())))
    )
    flows, queues = [], []
    for name, trajectories in trajectories_by_controller.items():
        speeds = trajectories.samples["speed_m_s"]
        flows.append(create_time_series(name, trajectories, 3600 * speeds / lane_m, _PERIOD_S))
        queues.append(create_time_series(name, trajectories, speeds < QUEUE_SPEED_M_S, _PERIOD_S))
    rate_charts = ChartGroup(
        "Rates and queues",
        "Over the whole network. A vehicle is queued below 5 km/h.",
        [
            create_time_chart("Flow", "Flow (veh/h/lane)", flows),
            create_time_chart("Queues", "Queued (veh)", queues),
        ],
    )
    return ReportSections(
        chart_groups=[*road.build_chart_groups(trajectories_by_controller), rate_charts]
    )
