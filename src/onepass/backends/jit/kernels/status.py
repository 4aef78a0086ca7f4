"""What a kernel has to report besides its results."""

from onepass.codegen.function import Function
from onepass.codegen.values import Value


class Status:
    """Errors that the hardware does not flag by itself."""

    def __init__(self, code: Function, watched: bool) -> None:
        self.bits = code.variable(0)
        self.watched = watched
        """Whether the hardware's floating-point flags will be read after this kernel."""

    def flag(self, error: int, lanes: Value) -> None:
        self.bits.value |= lanes.any().select(error, 0)
