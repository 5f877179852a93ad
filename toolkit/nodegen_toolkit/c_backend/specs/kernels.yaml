# Each plans an instruction's C function, or gives None to leave it to its NumPy kernel.
kernels:
  MatMul: {c: nodegen_toolkit.c_backend.products.matmul}
  FullyConnected: {c: nodegen_toolkit.c_backend.products.matmul}
  Convolution: {c: nodegen_toolkit.c_backend.convolutions.convolution}
  MaxPool: {c: nodegen_toolkit.c_backend.windows.pool}
  MaxPoolGrad: {c: nodegen_toolkit.c_backend.windows.max_pool_gradient}
  AvgPool: {c: nodegen_toolkit.c_backend.windows.pool}
  AdaptiveAvgPool: {c: nodegen_toolkit.c_backend.reductions.global_pool}
  SoftMax: {c: nodegen_toolkit.c_backend.streams.softmax}
  LogSoftMax: {c: nodegen_toolkit.c_backend.streams.softmax}
  LayerNormalization: {c: nodegen_toolkit.c_backend.streams.layer_normalization}
  BatchedReduceAdd: {c: nodegen_toolkit.c_backend.reductions.reduction}
  BatchedReduceMean: {c: nodegen_toolkit.c_backend.reductions.reduction}
  BatchedReduceMax: {c: nodegen_toolkit.c_backend.reductions.reduction}
  BatchedReduceMin: {c: nodegen_toolkit.c_backend.reductions.reduction}
