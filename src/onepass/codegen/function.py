"""Modules and functions of LLVM IR, with `with` blocks for loops and branches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from onepass.codegen.values import I64, POINTER, VOID, Emitter, Type, Value, ValueLike


class Variable:
    """A value that loops and branches can change. It lives until the end of the block that made it."""

    def __init__(self, code: Function, of: Type) -> None:
        self.code, self.type = code, of

    @property
    def value(self) -> Value:
        return self.code.current[self]

    @value.setter
    def value(self, new: ValueLike) -> None:
        self.code.current[self] = self.code.coerce(new, self.type)


@dataclass(frozen=True)
class Loop:
    """Runs until it is left."""

    code: Function
    end: str

    def leave_if(self, condition: Value) -> None:
        onward = self.code.label()
        self.code.branch(condition, self.end, onward)
        self.code.begin(onward)


class Function(Emitter):
    """Puts variables in SSA form as it goes, so that no LLVM pass has to."""

    def __init__(self, module: Module, name: str, result: Type, parameters: tuple[Type, ...]) -> None:
        super().__init__(module.declarations)
        self.module, self.name, self.result = module, name, result
        self.arguments = [Value(self, of, f"%argument{index}") for index, of in enumerate(parameters)]
        self._slots: list[str] = []
        self._labels = 0
        self._block = "entry"
        self._edges: dict[str, list[tuple[str, dict[Variable, Value]]]] = defaultdict(list)
        self.current: dict[Variable, Value] = {}

    def __str__(self) -> str:
        head = f"define {self.result} @{self.name}({', '.join(map(str, self.arguments))}) #0 {{"
        tail = "ret void" if self.result == VOID else "unreachable"
        return "\n".join([head, "entry:", *self._slots, *self.lines, tail, "}"])

    def stack(self, size: int, alignment: int = 16) -> Value:
        name = f"%slot{len(self._slots)}"
        self._slots.append(f"{name} = alloca [{size} x i8], align {alignment}")
        return Value(self, POINTER, name)

    def variable(self, initial: Value | int, of: Type = I64) -> Variable:
        of = initial.type if isinstance(initial, Value) else of
        variable = Variable(self, of)
        variable.value = initial
        return variable

    def symbol(self, name: str, address: int) -> Value:
        """A pointer to data or code of the running process."""
        name = self.module.numbered.get(address, name)
        self.module.symbols[name] = address
        self.declarations[name] = f"@{name} = external global i8"
        return Value(self, POINTER, f"@{name}")

    def pointer_to(self, address: int) -> Value:
        """A `symbol` numbered within the module, so that the IR is the same in every process. One for each address."""
        names = self.module.numbered
        return self.symbol(names.setdefault(address, f"onepass_address_{len(names)}"), address)

    @property
    def null(self) -> Value:
        return self.constant(POINTER, 0)

    def label(self) -> str:
        self._labels += 1
        return f"block{self._labels}"

    def begin(self, label: str) -> None:
        """Start a block, all of whose incoming edges have been emitted."""
        self.lines.append(f"{label}:")
        self._block = label
        if not self._edges[label]:
            return
        first, *others = (values for _, values in self._edges[label])
        self.current = {key: value for key, value in first.items() if all(key in other for other in others)}
        for variable, value in self.current.items():
            if any(other[variable] is not value for other in others):
                self.current[variable] = self.emit(variable.type, self._phi(variable, label))

    def _phi(self, variable: Variable, label: str) -> str:
        sources = (f"[{values[variable].name}, %{block}]" for block, values in self._edges[label])
        return f"phi {variable.type} {', '.join(sources)}"

    def _leave(self, instruction: str, *labels: str) -> None:
        self.lines.append(instruction)
        for label in labels:
            self._edges[label].append((self._block, dict(self.current)))

    def jump(self, label: str) -> None:
        self._leave(f"br label %{label}", label)

    def branch(self, condition: Value, taken: str, other: str, rarely: bool = False) -> None:
        """A branch that is `rarely` taken is laid out of the way."""
        weights = ', !prof !{!"branch_weights", i32 1, i32 100}' if rarely else ""
        self._leave(f"br {condition}, label %{taken}, label %{other}{weights}", taken, other)

    def ret(self, value: ValueLike | None = None) -> None:
        """Return from the function."""
        self.lines.append("ret void" if value is None else f"ret {self.coerce(value, self.result)}")
        self.begin(self.label())

    def ret_if(self, condition: Value, value: ValueLike | None = None) -> None:
        with self.when(condition):
            self.ret(value)

    @contextmanager
    def when(self, condition: Value, rarely: bool = False) -> Iterator[None]:
        body, end = self.label(), self.label()
        self.branch(condition, body, end, rarely)
        self.begin(body)
        yield
        self.jump(end)
        self.begin(end)

    def either(self, condition: Value, rarely: bool = False) -> Iterator[bool]:
        """Both arms of a branch: the body of `for taken in either(...)` is emitted once for each."""
        taken, other, end = self.label(), self.label(), self.label()
        self.branch(condition, taken, other, rarely)
        for label in (taken, other):
            self.begin(label)
            yield label == taken
            self.jump(end)
        self.begin(end)

    @contextmanager
    def loop(self) -> Iterator[Loop]:
        top, end = self.label(), self.label()
        self.jump(top)
        self.begin(top)
        # What comes round the back edge is known only after the body: leave a line for each phi.
        lines = {variable: len(self.lines) + index for index, variable in enumerate(self.current)}
        self.current = {variable: self.emit(variable.type, "") for variable in lines}
        yield Loop(self, end)
        self.jump(top)
        for variable, line in lines.items():
            self.lines[line] += self._phi(variable, top)
        self.begin(end)

    @contextmanager
    def count(self, stop: Value | int, start: Value | int = 0, step: int = 1) -> Iterator[Value]:
        counter = self.variable(start)
        with self.when(counter.value < stop), self.loop() as loop:
            index = counter.value
            yield index
            counter.value = following = index + step
            loop.leave_if(following >= stop)
        del self.current[counter]


class Module:
    """Functions that are compiled together. `str` returns their IR."""

    def __init__(self, addresses: Iterable[int] = ()) -> None:
        """The symbols for `addresses` are numbered in that order, whichever of them the code goes on to use."""
        self.functions: dict[str, Function] = {}
        self.declarations: dict[str, str] = {}
        self.symbols: dict[str, int] = {}
        self.numbered = {address: f"onepass_given_{index}" for index, address in enumerate(addresses)}

    def function(self, name: str, result: Type, *parameters: Type) -> Function:
        function = self.functions[name] = Function(self, name, result, parameters)
        return function

    def part(self, names: Iterable[str]) -> Module:
        """Some of the functions, to be compiled apart and linked with the rest."""
        part = Module()
        part.functions, part.declarations = {name: self.functions[name] for name in names}, self.declarations
        return part

    def __str__(self) -> str:
        declared = [text for name, text in self.declarations.items() if name not in self.functions]
        return "\n".join([*declared, *map(str, self.functions.values())])
