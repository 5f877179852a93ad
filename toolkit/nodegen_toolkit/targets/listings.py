"""Goes between code and its listing, which has a line such as `00000010  Add dest=32 n=4`.

Every bit of valid code is in its listing, so that assembling it gives the same bytes.
"""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from functools import lru_cache, partial

import numpy as np

from nodegen_runtime.errors import choices
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.bit_fields import BitField
from nodegen_toolkit.targets.encodings import Encoding
from nodegen_toolkit.targets.stream import MOST_CODE_BYTES, MOST_INSTRUCTIONS, Batch, Stream
from nodegen_toolkit.text.tokens import ParseError, parse_error

LONGEST_LINE = 1 << 20
_GAPS = "_"
"""The name under which a listing has the bits of all gaps, in their places."""
_LINES_IN_PIECE = 1 << 14
_REMEMBERED_ITEMS = 1 << 16
_LONGEST_NUMBER = 1300
"""Enough for the gaps of the longest format, in decimal."""

_BARE = r"""[^\s,;#/="]++"""
_QUOTED = r'"(?:[^"\\]|\\.)*+"'
_TOKEN = re.compile(rf"{_BARE}(?:\s*+=\s*+(?:{_BARE}|{_QUOTED})?)?|(?:[#;]|//).*|[^\s,]")
_COMMENTS = ("#", ";", "//")
_OFFSET = re.compile(r"(0x|\d)[0-9a-f_]*:?", re.ASCII | re.IGNORECASE)
_PLAIN = re.compile(r"-?[1-9][0-9]{0,19}")
_BASED = re.compile(r"[-+]?0(x(_?[0-9a-f])+|o(_?[0-7])+|b(_?[01])+)")
_DECIMAL = re.compile(r"[-+]?(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(e[-+]?\d{1,3})?", re.ASCII)
_SPECIAL = re.compile(r"[-+]?\.?(inf|infinity|nan)")
_NAN = re.compile(r"nan\((0x[0-9a-f]+)\)", re.IGNORECASE)


def listing_of(stream: Stream) -> Iterator[str]:
    """Yield the lines of the valid instructions, many at a time. Then raise for any other."""
    for start in range(0, len(stream), _LINES_IN_PIECE):
        stop = min(start + _LINES_IN_PIECE, len(stream))
        lines = np.empty(stop - start, object)
        for batch in stream.batches.values():
            rows = slice(*np.searchsorted(batch.numbers, [start, stop]))
            if len(numbers := batch.numbers[rows]):
                part = Batch(batch.encoding, numbers, [each[rows] for each in batch.words])
                lines[numbers - start] = _lines(part, stream)
        yield "\n".join(lines) + "\n"
    stream.require_valid()


def _lines(batch: Batch, stream: Stream) -> list[str]:
    encoding, offsets = batch.encoding, stream.offsets[batch.numbers].tolist()
    kind, gaps = encoding.instruction.kind, encoding.format.gaps
    columns = [[f"{offset:08x}  {kind}" for offset in offsets]]
    for name, field in encoding.format.fields.items():
        if name not in encoding.opcode:
            columns.append(_items(field, batch.words, is_used=field in encoding.fields))
    masks = np.frombuffer(gaps.to_bytes(8 * len(batch.words), "little"), "<u8")
    if any((words & mask).any() for words, mask in zip(batch.words, masks, strict=True)):
        words = (int.from_bytes(stream.word(each), "little") for each in batch.numbers.tolist())
        columns.append([f" {_GAPS}={word & gaps:#x}" if word & gaps else "" for word in words])
    return list(map("".join, zip(*columns, strict=True)))


def _items(field: BitField, words: Sequence[Array], *, is_used: bool) -> list[str]:
    """The text ` name=value` for each instruction. A field that is not used is shown unless 0."""
    bits = BitField(field.name, field.pieces).column(words).view(np.uint64)
    distinct, places = np.unique(bits, return_inverse=True)
    texts = [
        f" {field.name}={_spelling(field, each)}" if each or is_used else ""
        for each in distinct.tolist()
    ]
    items: list[str] = np.array(texts, object)[places].tolist()
    return items


def _spelling(field: BitField, bits: int) -> str:
    """The text for a field that has these bits."""
    if field.cases and bits >= len(field.cases):
        return hex(bits)
    value = field.read(field.placed(bits))
    if isinstance(value, str):
        return value if re.fullmatch(_BARE, value) else json.dumps(value)
    is_odd_nan = math.isnan(value) and field.bits_of(math.nan) != field.placed(bits)
    return f"nan({bits:#x})" if is_odd_nan else str(value)


def code_of(lines: Iterable[str], path: str, allowed_bits: Mapping[Encoding, int]) -> bytes:
    """The code for the lines of a listing, given the bits that each encoding may have set.

    Raises ParseError, which names `path`.
    """
    encodings = {each.instruction.kind: each for each in allowed_bits}
    read_item = lru_cache(_REMEMBERED_ITEMS)(partial(_read_item, allowed_bits))
    code, count = bytearray(), 0
    for number, line in enumerate(lines, 1):
        line, index = line.removeprefix("\N{BYTE ORDER MARK}"), 0
        try:
            if len(line) > LONGEST_LINE:
                raise ValueError(f"the line is past the limit of {LONGEST_LINE:,} characters")
            tokens = _TOKEN.findall(line)
            if tokens and tokens[-1].startswith(_COMMENTS):
                tokens.pop()
            if not tokens:
                continue
            index = 1 if len(tokens) > 1 and _OFFSET.fullmatch(tokens[0]) else 0
            if (kind := tokens[index]) not in encodings:
                hint = choices(kind[:80], encodings)
                raise ValueError(f"no instruction is named {kind[:80]!r}; {hint}")
            encoding, given, count = encodings[kind], {}, count + 1
            if count > MOST_INSTRUCTIONS or len(code) + encoding.format.nbytes > MOST_CODE_BYTES:
                limits = f"{MOST_INSTRUCTIONS:,} instructions or {MOST_CODE_BYTES >> 20} MiB"
                raise ValueError(f"the code is past the limit of {limits}")
            for token in tokens[index + 1 :]:
                index += 1
                name, bits = read_item(encoding, token)
                if name in given:
                    raise ValueError(f"the field {name!r} is given twice")
                given[name] = bits
        except ValueError as error:
            raise _parse_error(path, number, line, index, str(error)) from None
        code += (encoding.pattern | sum(given.values())).to_bytes(encoding.format.nbytes, "little")
    return bytes(code)


def _read_item(
    allowed_bits: Mapping[Encoding, int], encoding: Encoding, token: str
) -> tuple[str, int]:
    """The name in `name=value`, and the bits of the value in their places. Raises ValueError."""
    name, _, text = map(str.strip, token.partition("="))
    kind, format = encoding.instruction.kind, encoding.format
    if not text:
        raise ValueError(f"expected FIELD=VALUE, found {token.strip()[:80]!r}")
    if name == _GAPS:
        if (bits := _integer(text)) & ~(gaps := format.gaps & allowed_bits[encoding]):
            raise ValueError(f"the gaps of {kind} are only the bits {gaps:#x}")
        return name, bits
    if name not in format.fields:
        raise ValueError(f"{kind} has no field {name[:80]!r}; {choices(name[:80], format.fields)}")
    field = format.fields[name]
    is_integer = field.type != "float" and not field.cases
    bits = field.bits_of(_integer(text)) if is_integer else _bits(field, text, encoding)
    if name in encoding.opcode and bits != encoding.pattern & field.mask:
        raise ValueError(f"{kind} has {encoding.fixed[name]} fixed in the field {name!r}")
    if bits & ~allowed_bits[encoding]:
        raise ValueError(f"{kind} does not use the field {name!r}, so its bits must be 0")
    return name, bits


def _bits(field: BitField, text: str, encoding: Encoding) -> int:
    """The bits of a float or of a case, in their places. A case may be given by its number."""
    raw = BitField(field.name, field.pieces)
    if field.cases:
        name = json.loads(text) if text.startswith('"') else text
        if name in field.cases or not text[0].isdigit():
            return field.bits_of(name)
        is_allowed = (number := _integer(text)) < len(field.cases) or field not in encoding.fields
        return (raw if is_allowed else field).bits_of(number)
    if payload := _NAN.fullmatch(text):
        if not math.isnan(float(field.read(bits := raw.bits_of(int(payload[1], 16))))):
            raise ValueError(f"{payload[1]} is no NaN of {field.width} bits")
        return bits
    value = _number(text)
    if value.is_finite() and math.isinf(value):
        raise ValueError(f"{text[:80]} is too large for a float; infinity is inf")
    return field.bits_of(float(value))


def _integer(text: str) -> int:
    if _PLAIN.fullmatch(text):
        return int(text)
    value = _number(text)
    if not value.is_finite() or value != int(value):
        raise ValueError(f"expected an integer, found {text[:80]!r}")
    return int(value)


def _number(text: str) -> Decimal:
    """The exact value of a number, in any spelling that a spec may have."""
    word = text.lower().replace("\N{MINUS SIGN}", "-")
    word = {"false": "0", "true": "1"}.get(word, word)
    if len(word) > _LONGEST_NUMBER:
        raise ValueError(f"this number is past the limit of {_LONGEST_NUMBER:,} characters")
    if _DECIMAL.fullmatch(word):
        digits = word.lstrip("+-").replace("_", "")
        if digits[0] == "0" and digits.isdigit() and int(digits) > 7:
            raise ValueError(f"{text[:80]} may be octal or decimal; drop the leading zero")
        return Decimal(word)
    if _BASED.fullmatch(word):
        return Decimal(int(word, 0))
    if _SPECIAL.fullmatch(word):
        return Decimal(word.replace(".", ""))
    raise ValueError(f"expected a number, found {text[:80]!r}")


def _parse_error(path: str, number: int, line: str, index: int, message: str) -> ParseError:
    """An error with the line, and a caret under its token at `index`."""
    starts = [token.start() for token in _TOKEN.finditer(line)]
    return parse_error(path, number, line.rstrip(), starts[index] if starts else 0, message)
