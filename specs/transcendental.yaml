nodes:
  Sqrt:
    base: unary
    doc: The square root.
    inputs:
      input: {type: "T[*shape]", domain: [0.1, 4]}
    compute: sqrt(input)
    gradient:
      input: grad / (2 * result)
    onnx: Sqrt
    examples:
      - given: {input: [4, 2.25]}
        expect: {result: [2, 1.5]}

  Rsqrt:
    base: unary
    doc: One over the square root.
    inputs:
      input: {type: "T[*shape]", domain: [0.1, 4]}
    compute: 1 / sqrt(input)
    gradient:
      input: -0.5 * grad * result / input
    examples:
      - given: {input: [4, 0.25]}
        expect: {result: [0.5, 2]}

  Exp:
    base: unary
    doc: The exponential.
    compute: exp(input)
    gradient:
      input: grad * result
    onnx: Exp
    examples:
      - given: {input: [0, 1]}
        expect: {result: [1, 2.718282]}

  Exp2:
    base: unary
    doc: Two to the power of the element. It is exact for a whole number.
    compute: exp2(input)
    gradient:
      input: grad * result * log(2)
    examples:
      - given: {input: [-3, 0.5]}
        expect: {result: [0.125, 1.414214]}

  Expm1:
    base: unary
    doc: The exponential minus one, accurate near zero.
    compute: expm1(input)
    gradient:
      input: grad * exp(input)
    onnx: Expm1
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 1.718282]}

  Log:
    base: unary
    doc: The natural logarithm.
    inputs:
      input: {type: "T[*shape]", domain: [0.1, 4]}
    compute: log(input)
    gradient:
      input: grad / input
    onnx: Log
    examples:
      - given: {input: [1, 2]}
        expect: {result: [0, 0.6931472]}

  Log2:
    base: unary
    doc: The logarithm to the base two. It is exact for a power of two.
    inputs:
      input: {type: "T[*shape]", domain: [0.1, 4]}
    compute: log2(input)
    gradient:
      input: grad / (input * log(2))
    examples:
      - given: {input: [8, 3]}
        expect: {result: [3, 1.584963]}

  Logb:
    base: unary
    doc: >-
      The exponent of a float, which is `floor(log2(abs(input)))` without any rounding. That holds
      for subnormal numbers too, and zero gives `-inf`.
    compute: logb(input)
    gradient:
      input: 0
    examples:
      - given: {input: [-8, 7.9, 0.3]}
        expect: {result: [3, 2, -2]}

  Log1p:
    base: unary
    doc: The logarithm of one plus the element, accurate near zero.
    inputs:
      input: {type: "T[*shape]", domain: [-0.9, 4]}
    compute: log1p(input)
    gradient:
      input: grad / (1 + input)
    onnx: Log1p
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 0.6931472]}

  Erf:
    base: unary
    doc: The error function.
    compute: erf(input)
    gradient:
      input: grad * (2 / sqrt(pi)) * exp(-input * input)
    onnx: Erf
    examples:
      - given: {input: [0, 0.5, -2]}
        expect: {result: [0, 0.5204999, -0.9953223]}

  Sin:
    base: unary
    doc: The sine.
    compute: sin(input)
    gradient:
      input: grad * cos(input)
    onnx: Sin
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 0.841471]}

  Cos:
    base: unary
    doc: The cosine.
    compute: cos(input)
    gradient:
      input: -grad * sin(input)
    onnx: Cos
    examples:
      - given: {input: [0, 1]}
        expect: {result: [1, 0.5403023]}

  Tan:
    base: unary
    doc: The tangent.
    inputs:
      input: {type: "T[*shape]", domain: [-1.3, 1.3]}
    compute: tan(input)
    gradient:
      input: grad * (1 + result * result)
    onnx: Tan
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 1.557408]}

  Asin:
    base: unary
    doc: The inverse sine.
    inputs:
      input: {type: "T[*shape]", domain: [-0.9, 0.9]}
    compute: asin(input)
    gradient:
      input: grad * rsqrt((1 - input) * (1 + input))
    onnx: Asin
    examples:
      - given: {input: [0, 0.5]}
        expect: {result: [0, 0.5235988]}

  Acos:
    base: unary
    doc: The inverse cosine.
    inputs:
      input: {type: "T[*shape]", domain: [-0.9, 0.9]}
    compute: acos(input)
    gradient:
      input: -grad * rsqrt((1 - input) * (1 + input))
    onnx: Acos
    examples:
      - given: {input: [1, 0.5]}
        expect: {result: [0, 1.047198]}

  Atan:
    base: unary
    doc: The inverse tangent.
    compute: atan(input)
    gradient:
      input: grad / (1 + input * input)
    onnx: Atan
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 0.7853982]}

  Sinh:
    base: unary
    doc: The hyperbolic sine.
    compute: sinh(input)
    gradient:
      input: grad * cosh(input)
    onnx: Sinh
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 1.175201]}

  Cosh:
    base: unary
    doc: The hyperbolic cosine.
    compute: cosh(input)
    gradient:
      input: grad * sinh(input)
    onnx: Cosh
    examples:
      - given: {input: [0, 1]}
        expect: {result: [1, 1.543081]}

  Tanh:
    base: unary
    doc: The hyperbolic tangent.
    compute: tanh(input)
    gradient:
      input: grad * 4 * sigmoid(2 * input) * sigmoid(-2 * input)
    onnx: Tanh
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 0.7615942]}

  Asinh:
    base: unary
    doc: The inverse hyperbolic sine.
    compute: asinh(input)
    gradient:
      input: grad * rsqrt(input * input + 1)
    onnx: Asinh
    examples:
      - given: {input: [0, 1]}
        expect: {result: [0, 0.8813736]}

  Acosh:
    base: unary
    doc: The inverse hyperbolic cosine.
    inputs:
      input: {type: "T[*shape]", domain: [1.1, 4]}
    compute: acosh(input)
    gradient:
      input: grad * rsqrt(input - 1) * rsqrt(input + 1)
    onnx: Acosh
    examples:
      - given: {input: [1, 2]}
        expect: {result: [0, 1.316958]}

  Atanh:
    base: unary
    doc: The inverse hyperbolic tangent.
    inputs:
      input: {type: "T[*shape]", domain: [-0.9, 0.9]}
    compute: atanh(input)
    gradient:
      input: grad / ((1 - input) * (1 + input))
    onnx: Atanh
    examples:
      - given: {input: [0, 0.5]}
        expect: {result: [0, 0.5493061]}
