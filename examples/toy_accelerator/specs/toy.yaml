# A made-up device with one matrix unit. It multiplies float32 matrices, can apply a ReLU on the
# way out, and wants its weights packed into panels of 4 columns.
backends:
  toy: toy_device.ToyBackend

nodes:
  PackPanels:
    doc: Cuts a matrix into panels of 4 columns, and fills the last one up with zeros.
    backend: toy
    inputs:
      matrix: float32[k, n]
    let:
      panels: (n + 3) // 4
    results:
      result: float32[panels, k, 4]
    lower: transpose(reshape(pad(matrix, [0, 0, 0, 4 * panels - n]), [k, panels, 4]), [1, 0, 2])
    examples:
      - given: {matrix: [[1, 2, 3, 4, 5]]}
        expect: {result: [[[1, 2, 3, 4]], [[5, 0, 0, 0]]]}

  PanelMatMul:
    doc: Multiplies rows by packed weights, of which the first `columns` columns count.
    backend: toy
    method: panel_matmul
    inputs:
      input: float32[m, k]
      panels: float32[p, k, 4]
    members:
      columns: unsigned
      relu: {type: bool, default: false}
    results:
      result: float32[m, columns]
    require:
      - p == (columns + 3) // 4
    irgen: toy_device.irgen_panel_matmul
    examples:
      - given: {input: [[1, 2]], panels: [[[1, 0, -1, 0], [0, 1, -1, 0]]], columns: 3, relu: true}
        expect: {result: [[1, 2, 0]]}

instrs:
  # The IRGen case of PanelMatMul emits a load and a multiply.
  LoadWeights:
    doc: Copies packed weights to the device's own memory.
    backend: toy
    operands: {dest: out, src: in}
    verify:
      - same_type: [dest, src]
    backend_verify:
      - hook: toy_device.check_capacity
    kernel: toy_device.load_weights

  Multiply:
    doc: Runs the matrix unit, one panel at a time.
    backend: toy
    operands:
      dest: out
      src: in
      panels: in
      accumulator: {kind: scratch, bytes: "src.shape[0] * 4 * 4"}
    members: {relu: bool}
    verify:
      - same_element_type: [dest, src, panels]
      - type_check: src.shape[1] == panels.shape[1]
    kernel: toy_device.multiply

rewrites:
  UseMatrixUnit:
    doc: It goes first, or a standard rule would fuse the product with a bias.
    backend: toy
    stage: fuse
    priority: 1
    match: x @ constant(w)
    when: x.dtype == float32 and x.ndim == w.ndim == 2
    replace: panel_matmul(x, pack_panels(w), w.shape[1])
    examples:
      - given: {x: {shape: [2, 3]}, w: {shape: [3, 6]}}

  FuseRelu:
    backend: toy
    stage: fuse
    match: relu(panel_matmul(x, panels, columns, _))
    replace: panel_matmul(x, panels, columns, True)
