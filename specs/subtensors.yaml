functions:
  sliced: nodegen_standard.functions.sliced

nodes:
  Slice:
    doc: >-
      The elements from `starts` up to but not including `ends`, `steps` apart. Each list has an
      entry for each axis, but empty `steps` mean 1.
    types: {T: storable}
    inputs:
      input: T[*shape]
    members:
      starts: unsigneds
      ends: unsigneds
      steps: {type: unsigneds, default: []}
    results:
      result: T[*sliced(shape, starts, ends, steps)]
    let:
      strides: &strides steps or [1] * len(shape)
    element: result[*i] = input[*(start + p * step for start, p, step in zip(starts, i, strides))]
    exact: true
    gradient:
      input: insert_tensor(splat(shape, 0, T), grad, starts, steps=steps)
    examples:
      - given: {input: [[1, 2, 3], [4, 5, 6]], starts: [1, 0], ends: [2, 3], steps: [1, 2]}
        expect: {result: [[4, 6]]}
      - given: {input: [1, 2, 3, 4], starts: [1], ends: [3]}
        expect: {result: [2, 3]}

  InsertTensor:
    doc: >-
      A copy of `big` with `small` written into it at `starts`, `count` times side by side along
      `axis`. The written elements lie `steps` apart, and empty `steps` mean 1.
    types: {T: storable}
    inputs:
      big: T[*shape]
      small: T[*part]
    members: &placement
      starts: unsigneds
      count: {type: unsigned, default: 1}
      axis: {type: unsigned, default: 0}
      steps: {type: unsigneds, default: []}
    results:
      result: T[*shape]
    verify: nodegen_standard.kernels.subtensors.verify_insert
    let:
      strides: *strides
      box: "[n * count if each == axis else n for each, n in enumerate(part)]"
      offsets: "[p - start for p, start in zip(i, starts)]"
      is_covered: >-
        all([0 <= offset < n * step and offset % step == 0 for offset, n, step in zip(offsets, box, strides)])
      within: "[offset // step % n for offset, step, n in zip(offsets, strides, part)]"
    element: result[*i] = small[*within] if is_covered else big[*i]
    irgen: nodegen_standard.rewrites.subtensors.irgen_insert
    exact: true
    gradient: nodegen_standard.rewrites.subtensors.insert_gradient
    examples:
      - given: {big: [0, 0, 0, 0, 0, 0], small: [1, 2], starts: [1], count: 2}
        expect: {result: [0, 1, 2, 1, 2, 0]}
      - given: {big: [[0, 0, 0], [0, 0, 0]], small: [[1, 2]], starts: [1, 0], steps: [1, 2]}
        expect: {result: [[0, 0, 0], [1, 0, 2]]}

  Concat:
    doc: Joins tensors along an axis.
    types: {T: storable}
    inputs:
      tensors: {type: "T[*_]", variadic: true}
    members:
      axis: {type: int, default: 0}
    results: {result: inferred}
    infer: nodegen_standard.kernels.subtensors.concat_type
    let:
      at: axis % result.ndim
      sizes: "[tensors[t].shape[at] for t in range(len(tensors))]"
      starts: "[sum(sizes[:t]) for t in range(len(tensors))]"
      candidates: "[tensors[t][*i[:at], i[at] - start, *i[at + 1:]] for t, start in enumerate(starts)]"
    element: result[*i] = candidates[sum([int(i[at] >= start) for start in starts[1:]])]
    irgen: nodegen_standard.rewrites.subtensors.irgen_concat
    exact: true
    gradient: nodegen_standard.rewrites.subtensors.concat_gradient
    onnx: Concat
    examples:
      - given: {tensors: [[[1], [2]], [[3, 4], [5, 6]]], axis: 1}
        expect: {result: [[1, 3, 4], [2, 5, 6]]}

  Pad:
    doc: >-
      Adds elements around a tensor. `pads` has the count before each axis, then the count after
      each. `value` is for the constant mode.
    types: {T: storable}
    inputs:
      input: T[*shape]
    members:
      pads: unsigneds
      mode: {type: enum, cases: [constant, reflect, edge, wrap], default: constant}
      value: {type: float, default: 0}
    let: &padded
      before: pads[:len(shape)]
      padded: "[low + n + high for low, n, high in zip(before, shape, pads[len(shape):])]"
    results:
      result: T[*padded]
    require:
      - len(pads) == 2 * len(shape)
      - holds_number(T, value)
      - mode == "constant" or all(n > 0 or new == 0 for n, new in zip(shape, padded))
    # Filling and copying is faster than a formula, and can be differentiated twice.
    lower: >-
      insert_tensor(splat(padded, value, T), input, before) if mode == "constant"
      else extend(input, pads, mode)
    examples:
      - given: {input: [[1, 2]], pads: [1, 0, 0, 1], value: 9}
        expect: {result: [[9, 9, 9], [1, 2, 9]]}
      - given: {input: [1, 2, 3], pads: [2, 1], mode: reflect}
        expect: {result: [3, 2, 1, 2, 3, 2]}

  Extend:
    doc: Pads a tensor with its own elements, as `pad` does in the modes other than `constant`.
    types: {T: storable}
    inputs:
      input: T[*shape]
    members:
      pads: unsigneds
      mode: {type: enum, cases: [reflect, edge, wrap]}
    let:
      <<: *padded
      last: max(n - 1, 0)
      reflected: last - abs(last - (j - low) % max(2 * last, 1))
      source: >-
        j if low == 0 and new == n else reflected if mode == "reflect"
        else min(max(j - low, 0), last) if mode == "edge" else (j - low) % n
    results:
      result: T[*padded]
    require:
      - len(pads) == 2 * len(shape)
      - all(n > 0 or new == 0 for n, new in zip(shape, padded))
    exact: true
    element: result[*i] = input[*(source for j, low, n, new in zip(i, before, shape, padded))]
    examples:
      - given: {input: [1, 2, 3], pads: [5, 1], mode: reflect}
        expect: {result: [2, 1, 2, 3, 2, 1, 2, 3, 2]}
      - given: {input: [[1, 2]], pads: [1, 0, 0, 2], mode: edge}
        expect: {result: [[1, 2, 2, 2], [1, 2, 2, 2]]}
      - given: {input: [1, 2, 3], pads: [1, 2], mode: wrap}
        expect: {result: [3, 1, 2, 3, 1, 2]}

  Flip:
    base: unary
    doc: Reverses the order of the elements along some axes.
    types: {T: any}
    members: {axes: ints}
    require:
      - len(reduced(shape, axes, False)) == len(shape) - len(axes)
    let:
      is_flipped: axis in axes or axis - len(shape) in axes
    exact: true
    element: >-
      result[*i] = input[*(shape[axis] - 1 - j if is_flipped else j for axis, j in enumerate(i))]
    gradient:
      input: flip(grad, axes)
    examples:
      - given: {input: [[1, 2, 3], [4, 5, 6]], axes: [-1]}
        expect: {result: [[3, 2, 1], [6, 5, 4]]}

instrs:
  ExtractTensor:
    doc: Copies a box out of `src`.
    operands: {dest: out, src: in}
    members: {starts: unsigneds, steps: unsigneds}
    verify:
      - same_element_type: [dest, src]
      - hook: nodegen_standard.kernels.subtensors.check_extract
    auto_irgen: Slice
    kernel: nodegen_standard.kernels.subtensors.extract
    copies: nodegen_standard.kernels.subtensors.extracted_range

  InsertTensor:
    doc: Copies `src` into a box of `dest`.
    operands: {dest: inout, src: in}
    members: *placement
    verify:
      - same_element_type: [dest, src]
      - hook: nodegen_standard.kernels.subtensors.check_insert
    kernel: nodegen_standard.kernels.subtensors.insert
    copies: nodegen_standard.kernels.subtensors.inserted_range
