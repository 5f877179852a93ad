bases:
  blocks:
    types: {T: any}
    inputs:
      input: T[n, c, h, w]
    members:
      block_size: {type: unsigned, domain: [1, 3]}
      mode:
        type: enum
        cases: [DCR, CRD]
        default: DCR
        doc: >-
          The order of the many channels. DCR sorts them by their place in the block first, and CRD
          by the channel of the large image.
    let:
      size: block_size
    require:
      - block_size > 0
    exact: true

nodes:
  Tile:
    doc: Repeats a tensor `repeats[axis]` times along each axis.
    types: {T: any}
    inputs:
      input: T[*shape]
    members: {repeats: unsigneds}
    let:
      once: "[size for n in shape for size in [1, n]]"
      repeated: "[size for count, n in zip(repeats, shape) for size in [count, n]]"
      tiled: "[count * n for count, n in zip(repeats, shape)]"
    results:
      result: T[*tiled]
    require:
      - len(repeats) == len(shape)
    exact: true
    lower: reshape(broadcast(reshape(input, once), repeated), tiled)
    onnx: Tile
    examples:
      - given: {input: [[1, 2]], repeats: [2, 2]}
        expect: {result: [[1, 2, 1, 2], [1, 2, 1, 2]]}

  SpaceToDepth:
    base: blocks
    doc: Moves each square block of an NCHW image into the channels.
    let:
      squares: reshape(input, [n, c, h // size, size, w // size, size])
      moved: transpose(squares, [0, 3, 5, 1, 2, 4] if mode == "DCR" else [0, 1, 3, 5, 2, 4])
    results:
      result: T[n, c * size * size, h // size, w // size]
    require:
      - h % block_size == 0 and w % block_size == 0
    lower: reshape(moved, [n, c * size * size, h // size, w // size])
    onnx: &blocks_in_onnx
      op: SpaceToDepth
      attributes: {block_size: blocksize}
    examples:
      - given: {input: [[[[1, 2], [3, 4]], [[5, 6], [7, 8]]]], block_size: 2}
        expect: {result: [[[[1]], [[5]], [[2]], [[6]], [[3]], [[7]], [[4]], [[8]]]]}

  DepthToSpace:
    base: blocks
    doc: Spreads the channels of an NCHW image over square blocks. It undoes `space_to_depth`.
    let:
      depth: c // (size * size)
      moved: >-
        transpose(reshape(input, [n, size, size, depth, h, w]), [0, 3, 4, 1, 5, 2]) if mode == "DCR"
        else transpose(reshape(input, [n, depth, size, size, h, w]), [0, 1, 4, 2, 5, 3])
    results:
      result: T[n, depth, h * size, w * size]
    require:
      - c % (block_size * block_size) == 0
    lower: reshape(moved, [n, depth, h * size, w * size])
    onnx: {<<: *blocks_in_onnx, op: DepthToSpace}
    examples:
      - given: {input: [[[[1]], [[2]], [[3]], [[4]]]], block_size: 2, mode: CRD}
        expect: {result: [[[[1, 2], [3, 4]]]]}
