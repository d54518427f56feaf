"""Advantage estimation for agents that decide asynchronously.

Each function takes one `Segment`: consecutive decisions from one simulation.
"""

from rightofway.jit.decorators import jit_entry
from rightofway.jit.records import NONE, Array
from rightofway.learn.common.rollout_buffer import FIRST_HINDSIGHT_FEATURE, RolloutBuffer

_SHORT_DISCOUNT = 0.8  # per second, of the second hindsight feature
_HINDSIGHT_SCALES = 0.1, 0.5


@jit_entry
def link_decisions(
    buffer: RolloutBuffer, discount: float, first_rows: Array, next_rows: Array
) -> None:
    """Fill `next_rows` with each agent's next decision, and write the hindsight critic features.

    Those features are discounted future arrivals, which cause most of the cost's variance. No
    action affects them, so they reduce the variance of the advantages without adding bias.
    `first_rows` is scratch space, by agent.
    """
    for agent in range(len(first_rows)):
        first_rows[agent] = NONE
    for row in range(len(next_rows) - 1, -1, -1):
        next_rows[row], first_rows[buffer.agents[row]] = first_rows[buffer.agents[row]], row
    for row in range(len(next_rows) - 1, -1, -1):
        next_row = next_rows[row]
        # After an agent's last decision, use its mean arrival rate.
        other_row = first_rows[buffer.agents[row]] if next_row == NONE else next_row
        gap_s = max(abs(buffer.times_s[other_row] - buffer.times_s[row]), 1.0)
        arrival_rate = (
            buffer.cumulative_arrivals[max(row, other_row)]
            - buffer.cumulative_arrivals[min(row, other_row)]
        ) / gap_s
        for index, factor in enumerate((discount, _SHORT_DISCOUNT)):
            steady_value = _HINDSIGHT_SCALES[index] * arrival_rate / (1 - factor)
            next_value = (
                steady_value
                if next_row == NONE
                else buffer.critic_features[next_row, FIRST_HINDSIGHT_FEATURE + index]
            )
            buffer.critic_features[row, FIRST_HINDSIGHT_FEATURE + index] = (
                steady_value + factor** gap_s * (next_value - steady_value)
            )


@jit_entry
def compute_gae(
    buffer: RolloutBuffer,
    next_rows: Array,
    values: Array,
    discount: float,
    gae_lambda: float,
    advantages: Array,
) -> None:
    """Write generalised advantage estimates. `discount` and `gae_lambda` are per second."""
    for row in range(len(next_rows) - 1, -1, -1):
        next_row, advantages[row] = next_rows[row], 0.0
        if next_row != NONE:
            gap_s = buffer.times_s[next_row] - buffer.times_s[row]
            next_return = discount**gap_s * (
                values[next_row] + gae_lambda**gap_s * advantages[next_row]
            )
            advantages[row] = next_return - buffer.time_loss_s[next_row] - values[row]


@jit_entry
def add_neighbour_advantages(
    buffer: RolloutBuffer,
    neighbours: Array,
    neighbour_weights: Array,
    local_advantages: Array,
    latest_rows: Array,
    advantages: Array,
) -> None:
    """Write each local advantage plus the weighted latest ones of the agent's `neighbours`."""
    for agent in range(len(latest_rows)):
        latest_rows[agent] = NONE
    cursor = 0
    for row in range(len(advantages)):
        while cursor < len(advantages) and buffer.times_s[cursor] <= buffer.times_s[row]:
            latest_rows[buffer.agents[cursor]], cursor = cursor, cursor + 1
        agent, advantages[row] = buffer.agents[row], local_advantages[row]
        for index, neighbour in enumerate(neighbours[agent]):
            if latest_rows[neighbour] != NONE:
                advantages[row] += (
                    neighbour_weights[agent, index] * local_advantages[latest_rows[neighbour]]
                )
