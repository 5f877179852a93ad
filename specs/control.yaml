# Ops that call functions. Each passes `arguments` on as its functions' last parameters.
bases:
  calling:
    results:
      values: {type: inferred, variadic: true}
    fold: false

nodes:
  If:
    base: calling
    doc: >-
      Calls `then_branch(*arguments)` if `condition` is true and else `else_branch(*arguments)`, and
      gives its results. `found` names a new Dim for each size in which the results of the two
      differ.
    method: branch
    inputs:
      condition: bool[]
      arguments: &arguments {type: "_[*_]", variadic: true, optional: true}
    members:
      then_branch: function
      else_branch: function
      found: &found {type: new_dims, default: []}
    infer: nodegen_standard.kernels.control.branch_types
    kernel: nodegen_standard.kernels.control.branch
    examples:
      - given:
          condition: false
          arguments: [[1, -2]]
          then_branch: |
            %x = placeholder : float32[2]
            %y = placeholder : float32[2]
            function keep {
              Save(%x, %y)
            }
          else_branch: |
            %x = placeholder : float32[2]
            %y = placeholder : float32[2]
            function negate {
              %negated = Neg(%x)
              Save(%negated, %y)
            }
        expect: {values: [[-1, 2]]}

  Loop:
    base: calling
    doc: >-
      Calls `body(step, *state, *arguments)` up to `count` times, while `condition` holds. The body
      gives the next condition, the next state, and any values to collect. The results are the last
      state, and then each collected value stacked along a new first axis. `found` names new Dims:
      one for the number of steps if anything is collected, and then one for each size that changes
      from step to step.
    inputs:
      count: {type: "int64[]", domain: [0, 4]}
      condition: bool[]
      state: *arguments
      arguments: *arguments
    members:
      body: function
      found: *found
    infer: nodegen_standard.kernels.control.loop_types
    kernel: nodegen_standard.kernels.control.loop
    examples:
      - given:
          count: 4
          condition: true
          state: [3]
          arguments: [10]
          found: [steps]
          body: |
            %step = placeholder : int64[]
            %x = placeholder : float32[]
            %limit = placeholder : float32[]
            %goes_on = placeholder : bool[]
            %next = placeholder : float32[]
            %seen = placeholder : float32[]
            function double {
              %twice = Mul(%x, 2)
              %is_small = CmpLT(%twice, %limit)
              Save(%is_small, %goes_on)
              Save(%twice, %next)
              Save(%x, %seen)
            }
        expect: {values: [12, [3, 6]]}

  Scan:
    base: calling
    doc: >-
      Calls `body(*state, *items, *arguments)` once for each index of the first axis of `sequences`,
      where `items` are their slices at that index. The body gives the next state, and any values to
      collect. The results are the last state, and then each collected value stacked along a new
      first axis. Its lowering unrolls it.
    inputs:
      sequences: {type: "_[length, *_]", variadic: true}
      state: *arguments
      arguments: *arguments
    members: {body: function}
    infer: nodegen_standard.kernels.control.scan_types
    kernel: nodegen_standard.kernels.control.scan
    lower: nodegen_standard.rewrites.control.unroll
    examples:
      - given:
          sequences: [[1, 2, 3]]
          state: [10]
          body: |
            %total = placeholder : float32[]
            %item = placeholder : float32[]
            %next = placeholder : float32[]
            %seen = placeholder : float32[]
            function add {
              %sum = Add(%total, %item)
              Save(%sum, %next)
              Save(%sum, %seen)
            }
        expect: {values: [16, [11, 13, 16]]}
      - given:
          sequences: [[1, 2, 3]]
          arguments: [10]
          body: |
            %item = placeholder : float32[]
            %factor = placeholder : float32[]
            %scaled = placeholder : float32[]
            function scale {
              %product = Mul(%item, %factor)
              Save(%product, %scaled)
            }
        expect: {values: [[10, 20, 30]]}

  Assert:
    doc: >-
      Gives `input` if `condition` is true. Otherwise the run raises a SizeError with `message`. It
      stands for the results of a branch that does not suit the shapes of its arguments. Like any
      other op, it runs only if its result is needed.
    method: assert_that
    types: {T: storable}
    inputs:
      input: T[*shape]
      condition: {type: "bool[]", domain: [1, 1]}
    members: {message: string}
    results:
      result: T[*shape]
    exact: true
    fold: false
    kernel: nodegen_standard.kernels.control.assert_that
    gradient:
      input: assert_that(grad, condition, message)
    examples:
      - given: {input: [1, 2], condition: true, message: too short}
        expect: {result: [1, 2]}

rewrites:
  TakeKnownBranch:
    roots: branch
    replace: nodegen_standard.rewrites.control.take_known_branch

  MoveConstantsIntoFunctions:
    doc: >-
      Constant arguments move into the function that is called. There they can be folded and packed
      once, and no call copies them. One whose parameter has a Dim stays, to tell that size.
    stage: pack
    roots: [branch, loop, scan]
    replace: nodegen_standard.rewrites.control.move_constants_in
