nodes:
  DFT:
    doc: >-
      The discrete Fourier transform of `n` complex numbers, each a real and an imaginary part.
      The inverse divides by `n`.
    method: fft
    types: {T: float}
    inputs:
      input: T[*batch, n, 2]
    members:
      inverse: {type: bool, default: false}
    results:
      result: T[*batch, n, 2]
    require:
      - n > 0
    let:
      angle: (2 if inverse else -2) * pi * (i * k % n) / n
      real: float(input[*b, k, 0])
      imaginary: float(input[*b, k, 1])
      term: >-
        real * cos(angle) - imaginary * sin(angle) if part == 0
        else real * sin(angle) + imaginary * cos(angle)
    element: result[*b, i, part] = sum(term for k in range(n)) / (n if inverse else 1)
    kernel: nodegen_standard.kernels.spectral.fft
    gradient:
      input: fft(grad, not inverse) * (convert_to(1 / splat([], n, float64), T) if inverse else n)
    examples:
      - given: {input: [[1, 0], [2, 1]]}
        expect: {result: [[3, 1], [-1, -1]]}
