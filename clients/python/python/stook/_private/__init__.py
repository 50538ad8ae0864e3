"""What vLLM and verl take from `ray._private`."""

from stook._private import state

__all__ = ["state"]
