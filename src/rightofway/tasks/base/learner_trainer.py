"""Trains one of the general-purpose learners on a `BatchEnv`."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from rightofway.tasks.base.batch_env import BatchEnv
from rightofway.tasks.base.task_spec import TrainingConfig

if TYPE_CHECKING:
    from rightofway.learn.frozen_policy import FrozenPolicy


class LearnerTrainer:
    """A `Trainer` that runs the learner that `training_config` selects.

    Args:
        batch_env: The environment. The trainer closes it, also if construction fails.
        training_config: The learner, its settings and its seed.
        initial_policy: A `FrozenPolicy` to fine-tune, or None.
        build_controller: Converts the learner's policy to a controller.
        imitation_share: The fraction of the budget first spent on imitating the expert actions.
    """

    def __init__(
        self,
        batch_env: BatchEnv,
        training_config: TrainingConfig,
        initial_policy: Any,
        build_controller: Callable[["FrozenPolicy"], Any],
        imitation_share: float = 0.0,
    ) -> None:
        # JAX and Gymnasium are slow to import.
        from rightofway.learn.common.env_adapter import EnvAdapter
        from rightofway.learn.dagger import DaggerLearner
        from rightofway.learn.learners import check_compatibility, make_learner
        from rightofway.tasks.base.vector_adapter import BatchVectorEnv

        try:
            settings = training_config.get_learner_settings()
            check_compatibility(training_config.learner_name, settings, batch_env.spaces)
            env = BatchVectorEnv(batch_env, is_training=True)
            create_learner = partial(
                make_learner, training_config.learner_name, env, settings, training_config.seed
            )
            self._learner = learner = (
                DaggerLearner(
                    EnvAdapter(env),
                    batch_env.get_expert_actions,
                    imitation_share,
                    create_learner,
                    settings,
                    training_config.seed,
                )
                if imitation_share
                else create_learner(initial_policy)
            )
        except BaseException:
            batch_env.close()
            raise
        self._batch_env = batch_env
        self.state_dict = learner.state_dict
        self.load_state_dict = learner.load_state_dict
        self.close, self._build_controller = batch_env.close, build_controller
        self.name = (
            f"dagger+{training_config.learner_name}"
            if imitation_share
            else training_config.learner_name
        )
        self.notes = (
            []
            if training_config.algo
            else ["The trainer is es: learner.network is set, and algo is not."]
        )

    @property
    def steps(self) -> int:
        return self._learner.steps

    def train_iteration(self, progress: float) -> dict[str, float]:
        metrics = self._learner.train_iteration(progress)
        self._batch_env.exploration = metrics.get("epsilon", 0.0)
        return metrics | self._batch_env.pop_training_metrics()

    def get_controller(self) -> Any:
        return self._build_controller(self._learner.get_policy())
