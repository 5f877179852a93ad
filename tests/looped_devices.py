"""Two devices as plain loops, which share nothing with nodegen. Each can have a planted `fault`.

Run as a script, this is a command for `nodegen test --device`.
"""

import sys

import numpy as np

RELAY = """\
device: relay
memories:
  routes: {entry: route, depth: 64}
  rows: {entry: "int16[4]", depth: 256}
  totals: {entry: "int32[4]", depth: 32}
registers: {gain: int8}
units:
  fetch: {signals: {work: down}, awaits: {work: back}}
  work: {signals: {fetch: up, drain: down}, awaits: {fetch: ready, drain: back}}
  drain: {signals: {work: up}, awaits: {work: ready}}
formats:
  route: {bits: 16, pack: {source: 8, sink: 5}}
  word:
    bits: 64
    pack: {code: 4, up: 1, down: 1, ready: 1, back: 1, near: 8, count: 8, step: 8, far: 16,
           mode: 2, _: 6, factor: {width: 8, type: signed}}
instr_bases:
  counted: {format: word, for: {i: count}, cycles: 2 + steps}
instrs:
  Routes:
    {base: counted, unit: fetch, fixed: {code: 1},
     does: "routes[near + i] = host(routes, far)[i]"}
  Rows:
    {base: counted, unit: fetch, fixed: {code: 2},
     does: "rows[near + i] = host(rows, far)[i * step]"}
  Gain:
    {format: word, unit: work, fixed: {code: 3}, require: [factor != 0],
     sets: {gain: factor}, cycles: 1}
  Mix:
    base: counted
    unit: work
    fixed: {code: 4}
    require: [mode < 3]
    let: {to: "routes[near + i].sink", row: "rows[routes[near + i].source]"}
    does: totals[to] = [row * gain, totals[to] + row, right_shift(row, step)][mode]
  Drain:
    {base: counted, unit: drain, fixed: {code: 5},
     does: "host(totals, far)[i * step] = totals[near + i]"}
  Stop: {format: word, unit: drain, fixed: {code: 6}, cycles: 1}
launch: {ends_with: Stop}
"""


def fields(word, *widths):
    for width in widths:
        yield word % (1 << width)
        word >>= width


def words(code, size):
    return [int.from_bytes(code[at : at + size], "little") for at in range(0, len(code), size)]


def relay(code, host, fault=None):
    routes, rows, totals, gain = [0] * 64, np.zeros((256, 4), int), np.zeros((32, 4), "i4"), 0
    for word in words(code, 8):
        kind, _, near, count, step, far, mode, _, factor = fields(word, 4, 4, 8, 8, 8, 16, 2, 6, 8)
        if kind == 3:
            gain = factor - 256 * (factor > 127)
        for i in range(count):
            if kind == 1:
                at = far + 2 * (0 if fault == "one route for all" else i)
                routes[near + i] = int.from_bytes(host[at : at + 2], "little")
            elif kind == 2:
                at = far + 8 * i * (min(step, 1) if fault == "rows have no stride" else step)
                rows[near + i] = host[at : at + 8].view("i2")
            elif kind == 4:
                source, sink = fields(routes[near + i], 8, 5)
                row = rows[source][:: -1 if fault == "lanes are reversed" else 1]
                if mode == 0:
                    totals[sink] = row * gain
                elif mode == 1:
                    totals[sink] += -row if fault == "it subtracts" else row
                else:
                    totals[sink] = row >> step
            elif kind == 5:
                if fault == "it crashes" and count > 2:
                    raise OverflowError("too many")
                at = far + 16 * i * (min(step, 1) if fault == "totals have no stride" else step)
                host[at : at + 16] = (totals[near + i] ^ (fault == "a bit is flipped")).view("u1")


def lane(code, host, fault=None):
    """It adds up each product backwards, and in float64."""
    sram = np.zeros(4096, np.uint8)
    floats = sram.view(np.float32)
    for word in words(code, 12):
        kind, near, rows, run, stride, far = fields(word, 4, 12, 10, 11, 16, 32)
        _, _, lhs, rhs, m, n, k, add = fields(word, 4, 12, 12, 12, 10, 10, 10, 1)
        dest, a, b = floats[near // 4 :], floats[lhs // 4 :], floats[rhs // 4 :]
        for r in range(rows if kind in (1, 2) else 0):
            here, there = sram[near + r * run :][:run], host[far + r * stride :][:run]
            if kind == 1:
                here[:] = there
            else:
                there[:] = here
        for i in range(n if kind == 3 else 0):
            dest[i] = (a[i] + b[i]) * (1.01 if fault == "sums are too large" else 1)
        for i, j in np.ndindex(m, n) if kind == 4 else ():
            total = sum(float(a[i * k + c]) * float(b[c * n + j]) for c in reversed(range(k)))
            total += float(dest[i * n + j]) if add and fault != "it never adds" else 0
            dest[i * n + j] = total * (1 + 2e-7 if fault == "it rounds otherwise" else 1)


if __name__ == "__main__":
    name, code, before, after = sys.argv[1:]
    memory = np.fromfile(before, np.uint8)
    with open(code, "rb") as file:
        {"lane": lane, "relay": relay}[name](file.read(), memory)
    memory.tofile(after)
