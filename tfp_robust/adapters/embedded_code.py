"""What the Python functions that TFP embeds in a Keras file say, read as data.

Nothing here makes a code object or unpickles, and the file may come from any Python between 3.6 and 3.14.
"""

import base64
import io
import pickletools
from dataclasses import dataclass
from typing import Any, NamedTuple


class Opcodes(NamedTuple):
    """The opcodes of some versions of Python that load a local variable, that call, and that only load or prepare."""

    local: set[int]
    two_locals: set[int]
    call: set[int]
    other: set[int]


OPCODES = {  # by the opcode of `return`
    83: Opcodes(
        {124}, set(), {131, 141, 161, 171}, {0, 2, 100, 106, 116, 136, 137, 149, 151, 160, 166, 172}
    ),  # up to 3.12
    36: Opcodes({85}, {88, 111}, {53, 57}, {0, 34, 62, 82, 83, 84, 91, 149}),  # 3.13
    35: Opcodes({84, 86}, {87, 89, 113}, {52, 55}, {0, 33, 60, 80, 82, 83, 92, 94, 128}),  # 3.14
}


@dataclass(frozen=True)
class Code:
    """A function's bytecode, its constants, and the global names and attributes that it uses, in their order."""

    bytecode: bytes
    constants: tuple[Any, ...]
    names: tuple[str, ...]

    def calls(self) -> int | None:
        """How many calls the function makes, if it reads its argument once and does nothing but call and return."""
        *body, last = self.bytecode[::2]
        known = OPCODES.get(last)
        if not known or not set(body) <= known.local | known.call | known.other:
            return None
        return sum(op in known.call for op in body) if sum(op in known.local for op in body) == 1 else None

    def may_read(self, argument: int) -> bool:
        """Whether the function may use its argument of this index."""
        known = OPCODES.get(self.bytecode[-2])
        if not known:
            return True
        return any(
            (op in known.local and value == argument) or (op in known.two_locals and argument in divmod(value, 16))
            for op, value in zip(self.bytecode[::2], self.bytecode[1::2], strict=True)
        )


def from_marshal(text: str) -> Code | None:
    """The function that Keras or TFP wrote with `marshal` in base 64, or None if it is not a plain one."""
    data = base64.b64decode(text)
    counts = 5 if data[21:22] in (b"s", b"\xf3") else 6  # of arguments, locals and the like; then comes the bytecode
    stream, references = io.BytesIO(data[1 + 4 * counts :]), [None] if data[:1] == b"\xe3" else []
    try:
        return Code(*(_unmarshal(stream, references) for _ in range(3)))
    except (ValueError, IndexError):
        return None


def _unmarshal(stream: io.BytesIO, references: list[Any]) -> Any:
    def number(size: int) -> int:
        return int.from_bytes(stream.read(size), "little")

    flagged, code = divmod(stream.read(1)[0], 128)
    kind, slot = chr(code), len(references)
    if flagged:
        references.append(None)
    value: Any
    if kind in "NFT":
        value = {"N": None, "F": False, "T": True}[kind]
    elif kind in "ig":
        value = stream.read(4 if kind == "i" else 8)  # the value of a number is of no interest
    elif kind == "s":
        value = stream.read(number(4))
    elif kind in "zZaAut":
        value = stream.read(number(1 if kind in "zZ" else 4)).decode()
    elif kind in "()":
        value = tuple(_unmarshal(stream, references) for _ in range(number(1 if kind == ")" else 4)))
    elif kind == "r":
        value = references[number(4)]
    else:
        raise ValueError(kind)
    if flagged:
        references[slot] = value
    return value


def from_pickle(text: str) -> tuple[Code | None, list[Any]]:
    """The only function in a cloudpickle in base 64, or None, and the values in its closure."""
    calls = _pickled_calls(base64.b64decode(text))
    codes = []
    for _, arguments in calls:
        if starts := [index for index, argument in enumerate(arguments or ()) if isinstance(argument, bytes)]:
            codes.append(arguments[starts[0] : starts[0] + 3])
    closure = [arguments[0] for function, arguments in calls if function and function[-1] == "_make_cell"]
    return Code(*codes[0]) if len(codes) == 1 and len(codes[0]) == 3 else None, closure


def _pickled_calls(data: bytes) -> list[tuple[Any, ...]]:
    """Each call that unpickling would make, as a function and arguments. Any object is the tuple of its parts."""
    stack: list[Any] = []
    memo: dict[Any, Any] = {}
    marks, calls = [], []
    for op, argument, _ in pickletools.genops(data):
        before = op.stack_before
        if op.name in ("MEMOIZE", "BINPUT", "LONG_BINPUT"):
            memo[len(memo) if argument is None else argument] = stack[-1]
        elif op.name in ("BINGET", "LONG_BINGET"):
            stack.append(memo[argument])
        elif op.name == "MARK":
            marks.append(len(stack))
        else:
            marked = pickletools.markobject in before
            start = marks.pop() - before.index(pickletools.markobject) if marked else len(stack) - len(before)
            stack, parts = stack[:start], tuple(stack[start:])
            if op.stack_after:
                stack.append(parts if before else argument)
            if op.name == "REDUCE":
                calls.append(parts)
    return calls
