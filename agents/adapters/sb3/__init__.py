"""Stable-Baselines3 models as sub-agents."""

try:
    import stable_baselines3  # noqa: F401
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f"this adapter needs Stable-Baselines3 ({error}): pip install 'bandit-select[sb3]'", name=error.name
    ) from error
