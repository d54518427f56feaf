import numpy as np

from rightofway.learn.common.evolution_strategy import EvolutionSettings, EvolutionStrategy


def run_strategy(targets, per_agent_rate):
    agent_count, size = targets.shape
    settings = EvolutionSettings(noise=0.1)
    strategy = EvolutionStrategy(
        agent_count,
        np.ones(size),
        np.full(size, per_agent_rate),
        settings,
        np.random.default_rng(0),
    )
    for generation in range(400):
        strategy.tell(((strategy.ask() - targets) ** 2).sum(-1), generation / 400)
    return strategy


def test_each_agent_finds_its_optimum():
    targets = np.random.default_rng(1).normal(size=(5, 6))
    strategy = run_strategy(targets, per_agent_rate=1.0)
    assert np.abs(strategy.shared + strategy.per_agent - targets).max() < 0.1


def test_agents_with_only_shared_parameters_find_the_common_optimum():
    strategy = run_strategy(np.tile([1.0, -2.0, 0.5], (5, 1)), per_agent_rate=0.0)
    assert np.abs(strategy.shared - [1.0, -2.0, 0.5]).max() < 0.1
    assert not strategy.per_agent.any()
