# What follows the pass `c-types`, which leaves conversions and integer sums around the products.
rewrites:
  ConvertBeforeReshapeForC:
    doc: With the next rule, a conversion of 16-bit floats joins the loop that makes its input.
    backend: c
    stage: pack
    match: convert_to(reshape(x, shape), dtype)
    when: &has_halves any(each in [float16, bfloat16] for each in [x.dtype, dtype])
    replace: reshape(convert_to(x, dtype), shape)
    examples:
      - given: {x: [1, 2], shape: [1, 2], dtype: bfloat16}

  ConvertBeforeTransposeForC:
    backend: c
    stage: pack
    match: convert_to(transpose(x, perm), dtype)
    when: *has_halves
    replace: transpose(convert_to(x, dtype), perm)
    examples:
      - given: {x: [[1, 2], [3, 4]], perm: [1, 0], dtype: bfloat16}

  JoinIntegerBiasesForC:
    backend: c
    stage: pack
    match: (x + constant(first)) + constant(second)
    when: x.dtype == int32 and first.shape == second.shape
    replace: x + (first + second)
    examples:
      - {given: {x: [[1, 2], [3, 4]], first: [5, 6], second: [7, 8]}, types: {T: int32}}
