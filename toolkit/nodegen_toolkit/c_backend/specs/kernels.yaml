# Each plans an instruction's C function, or gives None to leave it to its NumPy kernel.
kernels:
  MatMul: {c: nodegen_toolkit.c_backend.products.matmul}
  FullyConnected: {c: nodegen_toolkit.c_backend.products.matmul}
  Convolution: {c: nodegen_toolkit.c_backend.products.convolution}
  MaxPool: {c: nodegen_toolkit.c_backend.streams.pool}
  AvgPool: {c: nodegen_toolkit.c_backend.streams.pool}
  AdaptiveAvgPool: {c: nodegen_toolkit.c_backend.streams.global_pool}
  SoftMax: {c: nodegen_toolkit.c_backend.streams.softmax}
  LogSoftMax: {c: nodegen_toolkit.c_backend.streams.softmax}
  LayerNormalization: {c: nodegen_toolkit.c_backend.streams.layer_normalization}
  BatchedReduceAdd: {c: nodegen_toolkit.c_backend.streams.reduction}
  BatchedReduceMean: {c: nodegen_toolkit.c_backend.streams.reduction}
