# The instructions that no formula can give, or only with quadratic work.
kernels:
  CumSum: {c: nodegen_toolkit.c_backend.sequential.running}
  CumProd: {c: nodegen_toolkit.c_backend.sequential.running}
  TopK: {c: nodegen_toolkit.c_backend.sequential.topk}
  TopKGrad: {c: nodegen_toolkit.c_backend.sequential.topk_grad}
  DFT: {c: nodegen_toolkit.c_backend.sequential.fft}
  ScatterData: {c: nodegen_toolkit.c_backend.scatters.scatter_data}
  GatherGrad: {c: nodegen_toolkit.c_backend.scatters.gather_grad}
  IndexReduce: {c: nodegen_toolkit.c_backend.scatters.index_reduce}
