# Each plans an instruction's C function, or gives None to leave it to its formula.
kernels:
  MatMul: {c: nodegen_toolkit.c_backend.planners.products.matmul}
  FullyConnected: {c: nodegen_toolkit.c_backend.planners.products.matmul}
  Convolution: {c: nodegen_toolkit.c_backend.planners.convolutions.convolution}
  MaxPool: {c: nodegen_toolkit.c_backend.planners.windows.pool}
  MaxPoolGrad: {c: nodegen_toolkit.c_backend.planners.windows.max_pool_gradient}
  AvgPool: {c: nodegen_toolkit.c_backend.planners.windows.pool}
  ResizeTaps: {c: nodegen_toolkit.c_backend.planners.windows.taps}
  SoftMax: {c: nodegen_toolkit.c_backend.planners.streams.softmax}
  LogSoftMax: {c: nodegen_toolkit.c_backend.planners.streams.softmax}
  LayerNormalization: {c: nodegen_toolkit.c_backend.planners.streams.layer_normalization}
  BatchedReduceAdd: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
  BatchedReduceMean: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
  BatchedReduceMax: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
  BatchedReduceMin: {c: nodegen_toolkit.c_backend.planners.reductions.reduction}
  # These only move elements.
  Transpose: {c: nodegen_toolkit.c_backend.planners.copies.transpose}
  ExtractTensor: {c: nodegen_toolkit.c_backend.planners.copies.extract}
  InsertTensor: {c: nodegen_toolkit.c_backend.planners.copies.insert}
  BitCast: {c: nodegen_toolkit.c_backend.planners.copies.copy}
  Touch: {c: nodegen_toolkit.c_backend.planners.copies.nothing}
  Lookup: {c: nodegen_toolkit.c_backend.planners.copies.lookup}
  # The formulas of these take quadratic time.
  CumSum: {c: nodegen_toolkit.c_backend.planners.sequential.running}
  CumProd: {c: nodegen_toolkit.c_backend.planners.sequential.running}
  TopK: {c: nodegen_toolkit.c_backend.planners.sequential.topk}
  TopKGrad: {c: nodegen_toolkit.c_backend.planners.sequential.topk_grad}
  DFT: {c: nodegen_toolkit.c_backend.planners.sequential.fft}
  ScatterData: {c: nodegen_toolkit.c_backend.planners.scatters.scatter_data}
  GatherGrad: {c: nodegen_toolkit.c_backend.planners.scatters.gather_grad}
  IndexReduce: {c: nodegen_toolkit.c_backend.planners.scatters.index_reduce}
