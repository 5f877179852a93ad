# The instructions that no formula can give, or only with quadratic work.
kernels:
  CumSum: {c: nodegen_toolkit.c_backend.planners.sequential.running}
  CumProd: {c: nodegen_toolkit.c_backend.planners.sequential.running}
  TopK: {c: nodegen_toolkit.c_backend.planners.sequential.topk}
  TopKGrad: {c: nodegen_toolkit.c_backend.planners.sequential.topk_grad}
  DFT: {c: nodegen_toolkit.c_backend.planners.sequential.fft}
  ScatterData: {c: nodegen_toolkit.c_backend.planners.scatters.scatter_data}
  GatherGrad: {c: nodegen_toolkit.c_backend.planners.scatters.gather_grad}
  IndexReduce: {c: nodegen_toolkit.c_backend.planners.scatters.index_reduce}
