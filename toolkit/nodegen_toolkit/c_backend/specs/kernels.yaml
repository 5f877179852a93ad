# Each plans an instruction's C function, or gives None to leave it to its formula.
kernels:
  MatMul: {c: nodegen_toolkit.c_backend.planners.products.matmul}
  FullyConnected: {c: nodegen_toolkit.c_backend.planners.products.matmul}
  Convolution: {c: nodegen_toolkit.c_backend.planners.convolutions.convolution}
  MaxPool: {c: nodegen_toolkit.c_backend.planners.windows.pool}
  MaxPoolGrad: {c: nodegen_toolkit.c_backend.planners.windows.max_pool_gradient}
  AvgPool: {c: nodegen_toolkit.c_backend.planners.windows.pool}
  ResizeTaps: {c: nodegen_toolkit.c_backend.planners.resizing.taps}
  SoftMax: {c: nodegen_toolkit.c_backend.planners.streams.softmax}
  LogSoftMax: {c: nodegen_toolkit.c_backend.planners.streams.softmax}
  LayerNormalization: {c: nodegen_toolkit.c_backend.planners.streams.layer_normalization}
  BatchedReduceAdd: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
  BatchedReduceMean: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
  BatchedReduceMax: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
  BatchedReduceMin: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
