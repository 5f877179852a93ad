"""Draws the frame of a device's spec: its units, the bits of its fields, and its registers."""

import json
from typing import NamedTuple

import yaml

CHANNELS = 3
"""The length of a register that is an array."""


class Place(NamedTuple):
    """Items of one type in a memory. Only a flat memory has an `alignment`."""

    memory: str
    dtype: str
    shape: tuple = ()
    alignment: int = 0

    @property
    def type(self):
        return f"{self.dtype}{list(self.shape) or ''}"

    def item(self, address, index="0"):
        if self.alignment:
            return f"{self.memory}({self.type}, {address})[{index}]"
        return f"{self.memory}[{address} + {index}]"


class Spec:
    """Collects instructions, and gives each its own format with the fields that it asked for."""

    def __init__(self, random, name):
        self.random, self.name = random, name
        self.memories, self.formats, self.instructions, self.registers = {}, {}, {}, {}
        self.setters = {}
        """For each setter, its registers and whether each is an array. `to_<register>` sets one."""
        self._fields, self._pending, self._requires = {}, {}, []
        self._share_of_registers = random.choice([0, 0, 0.3, 0.8])
        self._is_narrow = self.chance(0.4)
        self._tokens = random.choice([None, None, "chain", "all"])
        self._units = random.choice(
            [
                {"load": "dma", "store": "dma", "product": "core", "vector": "core"},
                {"load": "dma", "store": "dma", "product": "matrix", "vector": "alu"},
                {"load": "reader", "product": "core", "vector": "core", "store": "writer"},
                {"load": "reader", "product": "matrix", "vector": "alu", "store": "writer"},
            ]
        )
        if self._tokens is None and self.chance(0.1):
            self._units = dict.fromkeys(self._units, "core")

    def chance(self, probability):
        return self.random.random() < probability

    def field(self, name, width, **keys):
        """Give the next instruction a field, and return its name."""
        self._pending[name] = {"width": width, **keys}
        return name

    def setting(self, name, dtype, width, **keys):
        """A field, or a register that all instructions with a setting of this name share."""
        if name not in self._fields:
            self._fields[name] = {"width": width, **keys}
            if self.chance(self._share_of_registers):
                self.registers[name] = f"{dtype}[{CHANNELS}]" if self.chance(0.15) else dtype
        if name not in self.registers:
            return self.field(name, **self._fields[name])
        is_array = self.registers[name].endswith("]")
        return f"{name}[{len(self.instructions) % CHANNELS}]" if is_array else name

    def count(self, name, least=1):
        """A field for the turns of a loop, whose greatest value is `least` or more."""
        width = self.random.randint(2, 4) if self._is_narrow else self.random.randint(5, 12)
        if self.chance(0.1):
            self.require(f"{name} <= {max(least, self.random.randint(2, 7))}")
        return self.field(name, max(width, least.bit_length()), offset=int(self.chance(0.3)))

    def stride(self, name):
        width = self.random.randint(4, 8) if self._is_narrow else self.random.randint(12, 20)
        return self.setting(name, "uint32", width)

    def address(self, name, place):
        if place.memory == "host":
            return self.setting(f"{name}_host", "uint32", 26)
        scale = self.random.choice([1, place.alignment or 1])
        width = max(1, (self._last_address(place) // scale).bit_length())
        return self.setting(f"{name}_{place.memory}", "uint32", width, scale=scale)

    def _last_address(self, place):
        memory = self.memories[place.memory]
        return memory.get("bytes", memory.get("depth")) - 1

    def strided(self, counters, name, is_last_dense=False):
        """An index with a setting for the stride of each counter."""
        counters = list(counters)
        free = counters[:-1] if is_last_dense else counters
        terms = [f"{each} * {self.stride(f'{name}{number}')}" for number, each in enumerate(free)]
        return " + ".join([*terms, *counters[len(free) :]]) or "0"

    def add_table(self, places):
        """Add a table of micro-ops with a field for each of some places, and its load."""
        width = max(map(self._last_address, places.values())).bit_length()
        bits = self.random.choice([8 * -(-width * len(places) // 8), 64])
        self.formats["micro_op"] = {"bits": bits, "pack": dict.fromkeys(places, width)}
        self.memories["table"] = {"entry": "micro_op", "depth": self.random.choice([2, 5, 16, 64])}
        near, far = self.field("slot", 6), self.field("source", 26)
        does = f"table[{near} + i] = host(micro_op, {far})[i]"
        job = self.random.choice(["load", "product"])
        self.add("LoadTable", job, {"i": self.count("length")}, does)

    def through_table(self, loops):
        """Add the loop `u` over the table to some others, and return the keys of its rules."""
        loops["u"] = [self.field("first", 6), self.field("last", 7)]
        distance = {"of": "table[u].at_acc", "along": "u", "at_least": self.random.randint(2, 4)}
        return {"distance": distance} if self.chance(0.5) else {}

    def require(self, condition):
        self._requires.append(condition)

    def add(self, name, job, loops, does, **keys):
        """Add an instruction, with the fields and conditions given since the last one."""
        overhead, rate = self.random.choice([1, 4, 30]), self.random.choice([1, 4, 16])
        work = "steps" if loops and self.chance(0.5) else "written_bytes"
        keys |= {"for": loops} if loops else {}
        self._add(name, self._units[job], does=does, cycles=f"{overhead} + {work} / {rate}", **keys)

    def add_twin(self, name, other, does):
        """Add an instruction that differs from another only in its opcode and what it does."""
        fixed = {"opcode": len(self.instructions)}
        self.instructions[name] = self.instructions[other] | {"fixed": fixed, "does": does}

    def _add(self, name, unit, **keys):
        form, fixed = f"{name.lower()}_word", {"opcode": len(self.instructions)}
        self.formats[form] = {"base": "head", "pack": self._pending}
        keys |= {"require": self._requires} if self._requires else {}
        self.instructions[name] = {"format": form, "fixed": fixed, "unit": unit, **keys}
        self._pending, self._requires = {}, []

    def text(self):
        """Finish the spec with its setters and tokens, and return its YAML."""
        names = list(dict.fromkeys(self._units.values()))
        units = {name: self._unit(name, names) for name in names}
        self._add_setters(names)
        all_can_idle = self._tokens == "chain" or self.chance(0.5)
        for name in names:
            if all_can_idle or all(each["unit"] != name for each in self.instructions.values()):
                self._add(f"Idle{name.title()}", name, cycles=1)
        spec = {"device": self.name, "memories": self.memories, "units": units}
        spec |= {"registers": self.registers} if self.registers else {}
        if self.chance(0.4):
            self._add("Halt", self.random.choice(names), cycles=1)
            spec["launch"] = {"ends_with": "Halt"}
        spec |= {"formats": self._sized_formats(names), "instrs": self.instructions}
        # Twins share their loops, which would otherwise be written as aliases.
        spec = json.loads(json.dumps(spec))
        return yaml.safe_dump(spec, sort_keys=False, default_flow_style=None, width=200)

    def _unit(self, name, names):
        unit = {"doc": "A unit."}
        if self._tokens:
            reach = 1 if self._tokens == "chain" else len(names)
            others = [e for e in names if 0 < abs(names.index(e) - names.index(name)) <= reach]
            unit["signals"] = {each: f"signal_{each}" for each in others}
            unit["awaits"] = {each: f"await_{each}" for each in others}
        if self.chance(0.4):
            unit["queue"] = self.random.choice([1, 2, 8])
        if self.chance(0.3):
            unit["latency"] = self.random.choice([1, 5, 40])
        return unit

    def _add_setters(self, units):
        left = self.random.sample(list(self.registers), len(self.registers))
        while left:
            size = self.random.randint(1, 3)
            group, left, sets = left[:size], left[size:], {}
            for each in group:
                target = f"{each}[channel]" if self.registers[each].endswith("]") else each
                sets[target] = self.field(f"to_{each}", **self._fields[each])
            if list(sets) != group:
                self.require(f"{self.field('channel', 2)} < {CHANNELS}")
            name = f"Set{len(self.setters)}"
            self.setters[name] = {each: each not in sets for each in group}
            self._add(name, self.random.choice(units), sets=sets, cycles=self.random.choice([1, 6]))

    def _sized_formats(self, units):
        tokens = {f"{verb}_{each}": 1 for each in units for verb in ("signal", "await")}
        head = {"bits": 16, "pack": {"opcode": 7, **(tokens if self._tokens else {})}}
        words = [each for each in self.formats.values() if "base" in each]
        for each in words:
            each["bits"] = 16 + 8 * -(-sum(e["width"] for e in each["pack"].values()) // 8)
        if self.chance(0.5):
            head["bits"] = max(each.pop("bits") for each in words)
        return {"head": head, **self.formats}
