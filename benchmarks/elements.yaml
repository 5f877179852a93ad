nodes:
  Correlate:
    types: {T: float}
    inputs:
      input: T[*batch, n]
      weights: T[width]
    require: [width <= n]
    results:
      result: T[*batch, n - width + 1]
    element: result[*b, i] = sum(input[*b, i + k] * weights[k] for k in range(width))

  Distances:
    types: {T: float}
    inputs:
      left: T[m, d]
      right: T[n, d]
    results:
      result: T[m, n]
    element: result[i, j] = sqrt(sum((left[i, k] - right[j, k]) ** 2 for k in range(d)))

  Bilinear:
    types: {T: float}
    inputs:
      input: T[*batch, h, w]
    members: {height: unsigned, width: unsigned}
    require: [h > 0 and w > 0]
    results:
      result: T[*batch, height, width]
    let:
      y: max((i + 0.5) * h / height - 0.5, 0)
      x: max((j + 0.5) * w / width - 0.5, 0)
      top: floor(y)
      left: floor(x)
      bottom: min(top + 1, h - 1)
      right: min(left + 1, w - 1)
      upper: input[*b, top, left] * (1 - (x - left)) + input[*b, top, right] * (x - left)
      lower: input[*b, bottom, left] * (1 - (x - left)) + input[*b, bottom, right] * (x - left)
    element: result[*b, i, j] = upper * (1 - (y - top)) + lower * (y - top)
