"""The limit on the memory of an agent's models."""

MAX_STATE_BYTES = 4 * 2**30


def check_memory(byte_count: int) -> None:
    if byte_count > MAX_STATE_BYTES:
        raise ValueError(
            f"these models need {byte_count / 2**30:,.1f} GiB, which exceeds the limit of "
            f"{MAX_STATE_BYTES // 2**30} GiB: use fewer features, actions, sub-agents or snapshots"
        )
