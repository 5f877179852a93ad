"""Draws devices in the language of the manual, and notes what each can do by construction."""

import math
from itertools import product
from random import Random

import numpy as np

from drawn_specs import Place, Spec

OPERATIONS = {
    "add": "{} + {}",
    "maximum": "maximum({}, {})",
    "minimum": "minimum({}, {})",
    "sub": "{} - {}",
    "mul": "{} * {}",
    "bitwise_right_shift": "right_shift({}, {})",
}
"""What a vector unit may have, by the names of the graph builder's methods."""


class Machine:
    """A device with the YAML `text`. Its other public attributes say what it can do.

    Its memories are `room` times as large as they were drawn.
    """

    def __init__(self, seed, room=1):
        self._room = room
        self.name, self._random = f"drawn{seed}", Random(f"machine {seed}")
        self._spec = spec = Spec(self._random, self.name)
        choice, chance = self._random.choice, spec.chance
        self.input_dtype = choice(["float32"] * 3 + ["int8"] * 6 + ["uint8"])
        self.is_float = self.input_dtype == "float32"
        self.weight_dtype, self.sum_dtype = ("float32",) * 2 if self.is_float else ("int8", "int32")
        self._is_flat = chance(0.5)
        forms = ["block", "block", "table", "staged", "mac"]
        self.form = choice(forms + ["loops", "loops", "window", "window"] * self._is_flat)
        self._start = choice(["flag", "flag", "opcodes", "reset", "fill", "load"])
        self.loads_sums = self._start == "load" or chance(0.85)
        self.zero_fields = [] if self.is_float else choice([[], [], ["input"], ["input", "weight"]])
        narrowings = [None, "wrap", "saturate", "requantize", "requantize", "map", "channels"]
        self.narrowing = None if self.is_float else choice(narrowings)
        self.stores_sums = self.narrowing is None or chance(0.85)
        self.narrows_with_zero = chance(0.5)
        self.widens = not self.is_float and chance(0.4)
        names = [each for each in OPERATIONS if not (self.is_float and "shift" in each)]
        self.operations = [each for each in names if chance(0.7)] if chance(0.85) else []
        self.operands = choice([["vector"], ["immediate"], *[["vector", "immediate"]] * 3])
        self.reductions = [e for e in ("sum", "max") if self.form == "loops" and chance(0.4)]
        self.mixes_lanes = True
        """False if a product's lanes are all on their own, as in a depthwise convolution."""
        self._draw_memories()
        self._draw_transfers()
        self._draw_products()
        self._draw_vector_unit()
        self.text, self.setters = spec.text(), spec.setters

    def _shapes(self):
        """The shapes of an item of inputs, weights and sums. It also notes their axes."""
        choice, chance = self._random.choice, self._spec.chance
        self._sizes = {axis: choice([2, 3, 4, 4, 5, 8]) for axis in "mnk"}
        if chance(0.4):
            self._sizes = dict.fromkeys("mnk", self._sizes["n"])
        if self.form in ("loops", "window") or (self.form == "mac" and self._is_flat):
            self._axes = ["", "", ""]
        elif self.form == "mac":
            self.mixes_lanes = chance(0.6)
            self._axes = ["k" if self.mixes_lanes else "n", "n", "n"]
        elif self.form == "staged":
            self._axes = ["k", choice("nk"), "n"]
        elif chance(0.6):
            self._axes = ["k", choice(["kn", "nk"]), "n"]
        else:
            mixed = [choice([each, each[::-1]]) for each in ("mk", "kn", "mn")]
            self._axes = choice([["mk", "kn", "mn"], ["km", "nk", "nm"], mixed])
        return [tuple(self._sizes[axis] for axis in each) for each in self._axes]

    def _draw_memories(self):
        choice, spec = self._random.choice, self._spec
        dtypes = [self.input_dtype, self.weight_dtype, self.sum_dtype]
        kinds = zip(dtypes, self._shapes(), strict=True)
        types = dict(zip(["inp", "wgt", "acc"], kinds, strict=True))
        if self.narrowing in ("map", "channels"):
            types["out"] = ("int8", types["acc"][1])
        if self.narrowing == "channels":
            types["scales"] = ("float32", types["acc"][1])
        groups, is_shared = {}, spec.chance(0.5)
        for role, each in types.items():
            key = role if not is_shared else "all" if self._is_flat else each
            groups.setdefault(key, []).append(role)
        self._places = {}
        for roles in groups.values():
            name, alignment = "_".join(roles), choice([1, 2, 4, 8, 16]) if self._is_flat else 0
            places = {role: Place(name, *types[role], alignment) for role in roles}
            items = sum(map(self._least_items, roles)) + choice([0, 3, 10, 29, 60, 250])
            items *= self._room
            if self._is_flat:
                size = -(-max(map(_nbytes, places.values())) // 16) * 16 * items
                spec.memories[name] = {"bytes": size, "alignment": alignment}
            else:
                spec.memories[name] = {"entry": places[roles[0]].type, "depth": items}
            self._places |= places
        self._far = Place("host", "uint8", (), 1)
        if spec.chance(0.12):
            self._far = Place("level2", "uint8", (), choice([1, 4]))
            size = choice([2048, 5000, 16384])
            spec.memories["level2"] = {"bytes": size, "alignment": self._far.alignment}

    def _least_items(self, role):
        """Enough items for one step of a product, or for the operands of a vector op."""
        if role == "wgt" and self.form == "mac" and self._axes[0] == "k":
            # A tile has whole entries of the inputs, and each of their lanes meets other weights.
            return self._sizes["k"]
        return 8 if role == "wgt" and self.form == "staged" else 4 if role == "acc" else 2

    def _draw_transfers(self):
        spec, places = self._spec, self._places
        self._rank = self._random.randint(1, 3)
        grains = (
            ["byte", "byte", "element", "word"] if self._is_flat else ["entry", "entry", "lane"]
        )
        self._grain = self._random.choice(grains)
        # The compiler puts no pads between items, so a fixed one must fill whole words.
        is_fixed = self.form not in ("loops", "window")
        if self._grain == "word" and is_fixed and any(_nbytes(e) % 4 for e in places.values()):
            self._grain = "byte"
        roles = ["inp", "wgt", *["acc"] * self.loads_sums, *["scales"] * ("scales" in places)]
        for number, near in enumerate(dict.fromkeys(self._moved(places[e]) for e in roles)):
            self._transfer(f"Load{number}", "load", near, self._far)
        roles = ["acc"] * self.stores_sums + ["out"] * ("out" in places)
        for number, near in enumerate(dict.fromkeys(self._moved(places[e]) for e in roles)):
            self._transfer(f"Store{number}", "store", near, self._far)
        if self.widens:
            self._transfer("Widen", "load", places["acc"], self._far, "int8")
        if self.narrowing in ("wrap", "saturate", "requantize"):
            self._transfer("Narrow", "store", places["acc"], self._far, "int8", self._narrowed)
        if self._far.memory != "host":
            self._transfer("Fetch", "load", self._far, Place("host", "uint8", (), 1))
            self._transfer("Send", "store", self._far, Place("host", "uint8", (), 1))
        if self.form == "table":
            spec.add_table({f"at_{role}": places[role] for role in ("acc", "inp", "wgt")})
        if self._start == "fill":
            count, address = self._extent("length", "acc"), spec.address("dest", places["acc"])
            value = self._immediate() if spec.chance(0.5) else 0
            does = f"{places['acc'].item(address, 'i')} = {value}"
            spec.add("Fill", self._random.choice(["product", "vector"]), {"i": count}, does)

    def _moved(self, place):
        """A place as the DMA sees it."""
        if not self._is_flat or self._grain == "element":
            return place._replace(shape=()) if self._is_flat else place
        return place._replace(dtype="uint32" if self._grain == "word" else "uint8", shape=())

    def _transfer(self, name, job, near, far, far_dtype=None, convert=str):
        spec = self._spec
        far = far._replace(dtype=far_dtype or near.dtype, shape=near.shape)
        # Shorter runs could not reach the bytes between two aligned addresses.
        least = [1] * (self._rank - 1) + [max(near.alignment, far.alignment)]
        counts = [spec.count(f"count{axis}", each) for axis, each in enumerate(least)]
        loops = {f"i{axis}": count for axis, count in enumerate(counts)}
        steps, inside = list(loops), []
        if job == "load" and spec.chance(0.4):
            for axis in range(self._rank)[-2:]:
                before, after = spec.field(f"before{axis}", 2), spec.field(f"after{axis}", 2)
                loops[f"i{axis}"] = f"{before} + {counts[axis]} + {after}"
                steps[axis] = f"(i{axis} - {before})"
                inside.append(f"0 <= {steps[axis]} < {counts[axis]}")
        near_index = _row_major(loops)
        if spec.chance(0.25):
            near_index = spec.strided(loops, "near_step", is_last_dense=True)
        near_item = near.item(spec.address("near", near), near_index)
        far_index = spec.strided(steps, "far_step", is_last_dense=spec.chance(0.85))
        address = spec.address("far", far)
        if self._grain == "lane" and len(near.shape) == 1:
            loops["lane"] = spec.field("lanes", 4)
            spec.require(f"lanes <= {near.shape[0]}")
            rows = spec.strided(steps, "far_step")
            near_item += "[lane]"
            far_item = far._replace(shape=()).item(address, f"{rows} + lane")
        elif far.memory == "host" and spec.chance(0.3):
            far_item = f"host({far.type})[{address} + {far_index}]"
        else:
            far_item = far.item(address, far_index)
        if inside:
            has_fill = near.dtype != "float32" and spec.chance(0.4)
            sign = "unsigned" if near.dtype.startswith("u") else "signed"
            fill = spec.field("fill", 8, type=sign) if has_fill else 0
            far_item = f"{far_item} if {' and '.join(inside)} else {fill}"
        does = (
            f"{near_item} = {far_item}" if job == "load" else f"{far_item} = {convert(near_item)}"
        )
        spec.add(name, job, loops, does)

    def _narrowed(self, value, scale=None):
        spec = self._spec
        if self.narrowing in ("wrap", "saturate"):
            return value if self.narrowing == "wrap" else f"clip({value}, -128, 127)"
        scale = scale or spec.setting("factor", "float32", 32, type="float")
        zero = spec.setting("level", "int8", 8, type="signed") if self.narrows_with_zero else 0
        level = f"requantize({value}, {scale}, cast({zero}, int8))"
        if spec.chance(0.3):
            return f"maximum({level}, 0) if {spec.setting('rectify', 'uint8', 1)} else {level}"
        return level

    def _immediate(self):
        if self.is_float:
            return self._spec.setting("number", "float32", 32, type="float")
        return self._spec.setting(
            "number", "int32", self._random.choice([9, 16, 32]), type="signed"
        )

    def _draw_products(self):
        spec = self._spec
        staging = self._staging() if self.form == "staged" else None
        if staging and spec.chance(0.5):
            spec.add("Stage", "product", staging["for"], staging["does"])
            staging = None
        draw = {"loops": self._free_loops, "window": self._window}.get(self.form, self._blocks)
        loops, target, term, keys = draw()
        values = {"Multiply": f"{target} + {term}"}
        if self._start == "flag":
            values["Multiply"] = f"({target} if {spec.setting('keep', 'uint8', 1)} else 0) + {term}"
        elif self._start == "reset":
            values["Multiply"] = f"0 if {spec.field('reset', 1)} else {target} + {term}"
        elif self._start == "opcodes":
            values["Overwrite"] = term
        twins = {name: f"{target} = {value}" for name, value in values.items()}
        if staging:
            twins |= {f"StageAnd{name}": [staging, does] for name, does in twins.items()}
        spec.add("Multiply", "product", loops, twins.pop("Multiply"), **keys)
        for name, does in twins.items():
            spec.add_twin(name, "Multiply", does)

    def _staging(self):
        """An item of `does` that copies rows of weights into a memory of their own."""
        rows = self._sizes["k" if self._axes[1] == "n" else "n"]
        self._spec.memories["array"] = {"entry": self._places["wgt"].type, "depth": rows}
        return {"for": {"y": rows}, "does": f"array[y] = {self._item('wgt', 'y')}"}

    def _extent(self, name, *roles):
        """A count of items that can span the bytes between two aligned addresses."""
        places = [self._places[each] for each in roles or self._places]
        word = 4 if self._grain == "word" else 1
        return self._spec.count(name, max(-(-max(e.alignment, word) // _nbytes(e)) for e in places))

    def _item(self, role, index):
        place = self._places[role]
        return place.item(self._spec.address(role, place), index)

    def _centred(self, operand, value):
        if operand not in self.zero_fields:
            return value
        dtype = self.input_dtype if operand == "input" else "int8"
        sign = "signed" if dtype == "int8" else "unsigned"
        return f"({value} - {self._spec.setting(f'{operand}_zero', dtype, 8, type=sign)})"

    def _times(self, value, weight):
        return f"{self._centred('input', value)} * {self._centred('weight', weight)}"

    def _free_loops(self):
        spec, items = self._spec, {}
        extents = {axis: self._extent(f"size_{axis}") for axis in "mnk"}
        has_strides = spec.chance(0.4)
        for role, axes in {"inp": "mk", "wgt": "kn", "acc": "mn"}.items():
            outer, inner = axes[::-1] if spec.chance(0.35) else axes
            step = spec.stride(f"{role}_step") if has_strides else extents[inner]
            items[role] = self._item(role, f"{outer} * {step} + {inner}")
        term = f"sum({self._times(items['inp'], items['wgt'])} for k in range(size_k))"
        return {"m": "size_m", "n": "size_n"}, items["acc"], term, {}

    def _window(self):
        spec = self._spec
        names = ["rows", "columns", "outputs", "tall", "wide", "deep"]
        size = dict(zip("yxorsc", map(self._extent, names), strict=True))
        size |= {"v": self._extent("height"), "h": self._extent("width")}
        has_pads, has_gaps = spec.chance(0.6), spec.chance(0.3)
        lets = {}
        for name, output, tap in ("vyr", "hxs"):
            gap = f" * {spec.field(f'gap_{name}', 2, offset=1)}" if has_gaps else ""
            pad = f" - {spec.field(f'pad_{name}', 2)}" if has_pads else ""
            lets[name] = f"{output} * {spec.field(f'hop_{name}', 2, offset=1)} + {tap}{gap}{pad}"
        orders = self._random.choice(
            [("vhc", "orsc", "yxo"), ("vhc", "rsco", "yxo"), ("cvh", "ocrs", "oyx")]
        )
        value, weight, target = [
            self._item(role, _row_major({axis: size[axis] for axis in order}))
            for role, order in zip(["inp", "wgt", "acc"], orders, strict=True)
        ]
        guard = " if 0 <= v < height and 0 <= h < width else 0" if has_pads else ""
        taps = " ".join(f"for {axis} in range({size[axis]})" for axis in "rsc")
        term = f"sum({self._times(value, weight)}{guard} {taps})"
        return {axis: size[axis] for axis in "yxo"}, target, term, {"let": lets}

    def _blocks(self):
        """A product of whole items, in up to two loops, and perhaps one more over a table."""
        spec, keys = self._spec, {}
        loops = {e: spec.count(f"turns_{e}") for e in "pq"[: self._random.randint(0, 2)]}
        roles = ["acc", "inp"] if self.form == "staged" else ["acc", "inp", "wgt"]
        indices = {role: spec.strided(loops, f"{role}_step") for role in roles}
        if self.form == "table":
            items = {e: self._places[e].item(f"table[u].at_{e}", indices[e]) for e in roles}
            keys = spec.through_table(loops)
        else:
            items = {role: self._item(role, indices[role]) for role in roles}
        target, value, weight = items["acc"], items["inp"], items.get("wgt")
        if self.form == "mac":
            if self._axes[0] == "k":
                spec.require(f"{spec.field('lane', 3)} < {self._sizes['k']}")
                value += "[lane]"
            return loops, target, self._times(value, weight), keys
        pair = [self._centred("input", value), self._centred("weight", weight)]
        order = {("k", "kn", "n"): 1, ("mk", "kn", "mn"): 1, ("k", "nk", "n"): -1}
        order["km", "nk", "nm"] = -1
        if tuple(self._axes) in order and spec.chance(0.8):
            return loops, target, " @ ".join(pair[:: order[tuple(self._axes)]]), keys
        at_input, at_weight, at_sum = ["".join(f"[{e}]" for e in axes) for axes in self._axes]
        weight = weight or ("array[k]" if self._axes[1] == "n" else "array[n]")
        product = self._times(value + at_input, weight + at_weight)
        loops |= {axis: self._sizes[axis] for axis in self._axes[2]}
        return loops, target + at_sum, f"sum({product} for k in range({self._sizes['k']}))", keys

    def _draw_vector_unit(self):
        spec, sums = self._spec, self._places["acc"]
        self._vector_rank, self._has_hops = self._random.randint(1, 2), spec.chance(0.5)
        has_table = self.form == "table" and spec.chance(0.6)
        is_in_place = has_table or spec.chance(0.5)
        groups = [self.operations] if spec.chance(0.5) else [[each] for each in self.operations]
        kinds = [self.operands] if spec.chance(0.5) else [[each] for each in self.operands]
        for number, (group, kind) in enumerate(product(filter(None, groups), kinds)):
            loops = self._vector_loops()
            target = self._vector("dest", sums, loops, has_table and "table[u].at_acc")
            left = target if is_in_place else self._vector("left", sums, loops)
            right = self._immediate() if "immediate" in kind else None
            if "vector" in kind:
                vector = self._vector("right", sums, loops, has_table and "table[u].at_inp")
                right = f"({right} if {spec.field('scalar', 1)} else {vector})" if right else vector
            values = [OPERATIONS[each].format(left, right) for each in group]
            if len(group) > 1:
                spec.require(f"{spec.field('op', 3)} < {len(group)}")
                values = [f"[{', '.join(values)}][op]"]
            keys = spec.through_table(loops) if has_table else {}
            spec.add(f"Vector{number}", "vector", loops, f"{target} = {values[0]}", **keys)
        for each in self.reductions:
            loops, length = {"p": spec.count("turns")}, spec.field("length", 4, offset=1)
            elements = f"{self._item('acc', f'p * {length} + k')} for k in range({length})"
            target = self._vector("dest", sums, loops)
            spec.add(f"Reduce{each.title()}", "vector", loops, f"{target} = {each}({elements})")
        if "out" in self._places:
            loops, scales = self._vector_loops(), self._places.get("scales")
            target = self._vector("dest", self._places["out"], loops)
            scale = scales and self._item("scales", list(loops)[-1])
            level = self._narrowed(self._vector("left", sums, loops), scale)
            spec.add("Rescale", "vector", loops, f"{target} = {level}")

    def _vector_loops(self):
        return {each: self._extent(f"turns_{each}", "acc") for each in "pq"[: self._vector_rank]}

    def _vector(self, name, place, loops, address=None):
        index = self._spec.strided(loops, f"{name}_hop") if self._has_hops else _row_major(loops)
        return place.item(address or self._spec.address(name, place), index)


def _nbytes(place):
    return math.prod(place.shape) * np.dtype(place.dtype).itemsize


def _row_major(extents):
    """The index of some counters in a dense array with their extents."""
    index, *inner = extents
    for counter in inner:
        index = f"({index}) * ({extents[counter]}) + {counter}"
    return index
