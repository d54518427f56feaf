"""Training presets: the defaults for each learner, for image observations, and the paper's."""

from typing import Any

from rightofway.tasks.driving.runtime.env_config import IMAGE

_COMMON = {"network": "mlp", "hidden": [64, 64]}
_OFF_POLICY = _COMMON | {
    "discount": 0.98,
    "learning_rate": 0.001,
    "batch": 256,
    "replay": 400_000,
    "warmup_steps": 10_000,
    "updates_per_step": 0.02,
}
_BY_ALGO: dict[str, dict[str, Any]] = {
    "ppo": {
        "controls": "guided",
        "worlds": 512,
        "learner": _COMMON
        | {
            "discount": 0.985,
            "learning_rate": 0.001,
            "batch": 2048,
            "epochs": 3,
            "entropy_bonus": 0,
        },
    },
    "sac": {"controls": "guided", "worlds": 128, "learner": _OFF_POLICY | {"temperature": 0.01}},
    "dqn": {"controls": "paper-brake", "worlds": 128, "learner": _OFF_POLICY},
    "ddqn": {"controls": "paper-brake", "worlds": 128, "learner": _OFF_POLICY},
    "es": {"controls": "guided", "worlds": 256, "learner": {"network": "mlp"}},
}
_SMALL_CNN = {"network": "cnn", "convolutions": [[16, 4, 4], [32, 3, 2]], "hidden": [128]}
_PAPER_CNN = {
    "network": "cnn",
    # The paper's last layer has no padding, which equals a stride of its kernel size.
    "convolutions": [
        [channels, 5, stride]
        for channels, stride in zip(
            (16, 32, 32, 64, 64, 128, 512), (4, 2, 2, 1, 2, 2, 5), strict=True
        )
    ],
    "hidden": [256, 512],
}


def get_preset_settings(name: str | None, algo: str) -> dict[str, Any]:
    algo = algo or ("dqn" if name == "paper" else "ppo")
    defaults = {"algo": algo} | _BY_ALGO.get(algo, {})
    if name is None or algo not in _BY_ALGO:
        return defaults
    return defaults | (
        _get_paper_settings(algo) if name == "paper" else _get_image_settings(algo, defaults)
    )


def _get_image_settings(algo: str, defaults: dict[str, Any]) -> dict[str, Any]:
    """Disable guidance, since a guided policy could rely on the guide instead of the image."""
    learner = defaults["learner"] | _SMALL_CNN
    settings = {"observation": IMAGE, "image_px": 48, "worlds": 64}
    if "replay" in learner:
        learner |= {"replay": 100_000, "batch": 64}
    elif algo == "ppo":
        learner |= {"batch": 256, "epochs": 2, "learning_rate": 0.0001}
    if defaults["controls"] == "guided":
        settings |= {"controls": "continuous", "imitation_share": 0.3}
    return settings | {"learner": learner}


def _get_paper_settings(algo: str) -> dict[str, Any]:
    learner: dict[str, Any] = dict(_PAPER_CNN)
    if algo != "es":
        learner |= {"discount": 0.99, "learning_rate": 0.0005, "batch": 64}
    if algo in ("dqn", "ddqn", "sac"):
        learner |= {"replay": 5000, "warmup_steps": 1000, "updates_per_step": 1 / 16}
        learner |= {"return_steps": 1, "batch": 128 if algo == "sac" else 64}
    return {
        "observation": IMAGE,
        "controls": "paper",
        "reward": "paper",
        "no_brake_guard": True,
        "no_fallback": True,
        "worlds": 4,
        "trips": 5,
        "learner": learner,
    }
