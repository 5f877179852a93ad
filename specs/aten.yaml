# What PyTorch's operators mean. One that is not here is replaced by its decomposition in PyTorch.
functions:
  aten_axes: nodegen_standard.aten.arguments.aten_axes
  aten_pads: nodegen_standard.aten.arguments.aten_pads
  along_axis: nodegen_standard.aten.arguments.along_axis

aten:
  # Element-wise functions

  abs | prims::abs(self): abs(self)
  acos | prims::acos(self): acos(self)
  acosh(self): acosh(self)
  asin | prims::asin(self): asin(self)
  asinh(self): asinh(self)
  atan | prims::atan(self): atan(self)
  atanh(self): atanh(self)
  ceil | prims::ceil(self): ceil(self)
  cos | prims::cos(self): cos(self)
  cosh(self): cosh(self)
  erf | prims::erf(self): erf(self)
  exp | prims::exp(self): exp(self)
  exp2 | prims::exp2(self): exp2(self)
  expm1 | prims::expm1(self): expm1(self)
  floor | prims::floor(self): floor(self)
  log | prims::log(self): log(self)
  log10(self): log(self) / log(10)
  log1p | prims::log1p(self): log1p(self)
  log2(self): log2(self)
  neg | prims::neg(self): -self
  reciprocal | prims::reciprocal(self): reciprocal(self)
  round | prims::round(self): round(self)
  round(self; decimals): round(self * 10.0**decimals) / 10.0**decimals
  rsqrt | prims::rsqrt(self): rsqrt(self)
  sign | sgn | prims::sign(self): where(self == self, sign(self), 0)
  sin | prims::sin(self): sin(self)
  sinh(self): sinh(self)
  sqrt | prims::sqrt(self): sqrt(self)
  tan | prims::tan(self): tan(self)
  tanh | prims::tanh(self): tanh(self)
  trunc | prims::trunc(self): trunc(self)
  angle(self): where(self < 0, pi, where(self == self, 0 * sign(self), self))
  erfc | prims::erfc(self):
    # Past 4, the difference loses its digits, and a continued fraction has converged.
    let:
      x: cast(self, float64)
      far: maximum(x, 4)
      tail: far + 2.5 / (far + 3 / (far + 3.5 / (far + 4 / far)))
      fraction: far + 0.5 / (far + 1 / (far + 1.5 / (far + 2 / tail)))
    is: where(x > 4, exp(-far * far) / fraction / sqrt(pi), 1 - erf(x))

  relu(self): relu(self)
  sigmoid(self): sigmoid(self)
  silu(self): silu(self)
  mish(self): mish(self)
  hardswish(self): hardswish(self)
  hardsigmoid(self): hardsigmoid(self)
  gelu(self; approximate): gelu(self, approximate)
  leaky_relu(self; negative_slope): leaky_relu(self, negative_slope)
  hardtanh(self; min_val, max_val): clip(self, min_val, max_val)
  elu(self; alpha, scale, input_scale) if scale == input_scale == 1: elu(self, alpha)
  softplus(self; beta, threshold): where(self * beta > threshold, self, softplus(self * beta) / beta)

  add | prims::add(self, other; alpha) if self.dtype == bool and alpha != 0: self | other
  add | prims::add(self, other; alpha): self + (other if alpha in [1, None] else other * alpha)
  sub | prims::sub(self, other; alpha): self - (other if alpha in [1, None] else other * alpha)
  mul | minimum | prims::mul(self, other) if self.dtype == bool: self & other
  mul | prims::mul(self, other): self * other
  div | prims::div(self, other; rounding_mode) if rounding_mode is None: self / other
  div(self, other; rounding_mode) if rounding_mode == "trunc":
    trunc(self / other) if is_float(self.dtype) else self / other
  div | floor_divide(self, other; rounding_mode) if not is_float(self.dtype):
    (self - self % other) / other
  div | floor_divide(self, other; rounding_mode):
    let:
      rest: fmod(self, other)
      is_below: (rest != 0) & ((rest < 0) != (other < 0))
    is: where(other == 0, self / other, round((self - rest) / other) - cast(is_below, self.dtype))
  remainder | prims::remainder(self, other): self % other
  fmod | prims::fmod(self, other): fmod(self, other)
  pow.Tensor_Scalar(self; exponent) if exponent == 2: self * self
  pow(self, exponent): self**exponent
  prims::pow(self, other): self**other
  maximum | prims::maximum(self, other) if self.dtype == bool: self | other
  maximum | prims::maximum(self, other): maximum(self, other)
  minimum | prims::minimum(self, other): minimum(self, other)
  fmax(self, other): where(isnan(self), other, where(isnan(other), self, maximum(self, other)))
  fmin(self, other): where(isnan(self), other, where(isnan(other), self, minimum(self, other)))
  hypot(self, other):
    let:
      long: maximum(abs(self), abs(other))
      ratio: minimum(abs(self), abs(other)) / where(long == 0, 1, long)
    is: where(isinf(self) | isinf(other), inf, long * sqrt(1 + ratio * ratio))
  clamp.default | clamp_min.default | clamp_max.default(self; min, max) if is_float(self.dtype):
    clip(self, -inf if min is None else min, inf if max is None else max)
  clamp | clamp_min | clamp_max(self, min, max):
    # At a bound, the gradient goes to `self`. A bound that is NaN gives NaN.
    let: {raised: "self if min is None else where((self < min) | (min != min), min, self)"}
    is: raised if max is None else where((raised > max) | (max != max), max, raised)
  atan2(self, other):
    let:
      is_left: (other < 0) | (1 / other < 0)
      half_turn: where((self < 0) | (1 / self < 0), -pi, pi)
      both_infinite: isinf(self) & isinf(other)
      slope: where(both_infinite, sign(self) / sign(other), self / other)
    is: atan(where((self == 0) & (other == 0), self, slope)) + where(is_left, half_turn, 0)

  eq | prims::eq(self, other): self == other
  ne | prims::ne(self, other): self != other
  lt | prims::lt(self, other): self < other
  le | prims::le(self, other): self <= other
  gt | prims::gt(self, other): self > other
  ge | prims::ge(self, other): self >= other
  isnan(self): self != self
  isinf(self): isinf(self)
  signbit | prims::signbit(self) if self.dtype == float32: bitcast(self, int32) < 0
  signbit | prims::signbit(self) if self.dtype == float64: bitcast(self, int64) < 0
  logical_not(self): ~cast(self, bool)
  logical_and(self, other): cast(self, bool) & cast(other, bool)
  logical_or(self, other): cast(self, bool) | cast(other, bool)
  logical_xor(self, other): cast(self, bool) ^ cast(other, bool)
  bitwise_not | prims::bitwise_not(self): ~self
  bitwise_and | prims::bitwise_and(self, other): self & other
  bitwise_or | prims::bitwise_or(self, other): self | other
  bitwise_xor | prims::bitwise_xor(self, other): self ^ other
  bitwise_left_shift | prims::shift_left(self, other): bitwise_left_shift(self, other)
  bitwise_right_shift | prims::shift_right_arithmetic(self, other): bitwise_right_shift(self, other)
  where.self(condition, self, other): where(condition, self, other)
  prims::where(pred, a, b): where(pred, a, b)
  masked_fill(self, mask, value): where(mask, cast(value, self.dtype), self)

  # New tensors, and those that differ only in their type or their shape

  empty | empty_like | empty_strided | new_empty | new_empty_strided(; self, size, stride):
    splat(result.shape, 0, result.dtype)
  empty_permuted | prims::empty_permuted(; size, shape, physical_layout):
    splat(result.shape, 0, result.dtype)
  zeros | zeros_like | new_zeros | zero(; self, size): splat(result.shape, 0, result.dtype)
  ones | ones_like | new_ones(; self, size): splat(result.shape, 1, result.dtype)
  full | full_like | new_full(fill_value; self, size):
    broadcast(cast(fill_value, result.dtype), result.shape)
  fill | prims::fill(value; self): broadcast(cast(value, result.dtype), result.shape)
  scalar_tensor(s): s
  arange(; start, end, step):
    let:
      counted: arange(result.shape[0])
      numbers: cast(counted, float64) if is_float(result.dtype) else counted
    is: numbers * (1 if step is None else step) + (0 if start is None else start)
  prims::iota(; length, start, step): arange(length) * step + start
  detach | detach_copy(self): detach(self)
  clone | alias | contiguous | lift_fresh_copy | _to_copy | prims::clone(self; non_blocking): self
  prims::convert_element_type | prims::view_of(a): a
  copy(src; self, non_blocking): broadcast(src, result.shape)
  view.default | reshape | _unsafe_view | flatten(self; size, shape, start_dim, end_dim): self
  squeeze | unsqueeze(self; dim): self
  view.dtype(self): bitcast(self, result.dtype)
  expand(self; size, implicit): broadcast(self, result.shape)
  prims::broadcast_in_dim(a; shape, broadcast_dimensions):
    let:
      kept: "[prod([n for n, d in zip(a.shape, broadcast_dimensions) if d == i]) for i in range(len(shape))]"
    is: broadcast(reshape(a, kept), shape)
  _local_scalar_dense | item(self): self

  # Moving elements

  permute(self; dims): transpose(self, [d % self.ndim for d in dims])
  transpose(self; dim0, dim1):
    let: {first: dim0 % self.ndim, second: dim1 % self.ndim}
    is: transpose(self, [first + second - i if i in [first, second] else i for i in range(self.ndim)])
  t(self): transpose(self, reversed(range(self.ndim)))
  slice(self; dim, start, end, step): self[along_axis(self.ndim, dim, start, end, step)]
  select(self; dim, index): self[along_axis(self.ndim, dim, index, index + 1 or None)]
  split_with_sizes | unsafe_split_with_sizes(self; split_sizes, dim): >-
    [
      self[along_axis(self.ndim, dim, sum(split_sizes[:i]), sum(split_sizes[:i + 1]))]
      for i in range(len(split_sizes))
    ]
  cat(*tensors; dim):
    concat([cast(each, result.dtype) for each in tensors if each.ndim == result.ndim], dim)
  flip(self; dims): flip(self, dims)
  repeat(self; repeats): tile(reshape(self, [*[1] * (len(repeats) - self.ndim), *self.shape]), repeats)
  constant_pad_nd(self; pad, value):
    let:
      ends: aten_pads(self.ndim, pad)
      padded: pad(self, [max(n, 0) for n in ends], "constant", value)
      starts: "[max(-n, 0) for n in ends[:self.ndim]]"
    is: slice(padded, starts, [start + n for start, n in zip(starts, result.shape)])
  reflection_pad1d | reflection_pad2d | reflection_pad3d(self; padding) if min(padding) >= 0:
    pad(self, aten_pads(self.ndim, padding), "reflect")
  replication_pad1d | replication_pad2d | replication_pad3d(self; padding) if min(padding) >= 0:
    pad(self, aten_pads(self.ndim, padding), "edge")
  unfold | unfold_copy(self; dimension, size, step):
    let:
      at: dimension % self.ndim
      starts: reshape(arange((self.shape[at] - size) // step + 1) * step, [-1, 1])
    is: transpose(gather(self, starts + arange(size), at), [*range(at + 1), *range(at + 2, self.ndim + 1), at + 1])
  diagonal | diagonal_copy(self; offset, dim1, dim2): nodegen_standard.aten.indexing.diagonal
  as_strided | as_strided_copy(self; size, stride, storage_offset, self_layout):
    nodegen_standard.aten.indexing.as_strided

  # Gathering and scattering

  embedding(weight, indices; padding_idx, scale_grad_by_freq, sparse):
    let:
      rows: gather(weight, indices)
      each: reshape(indices, [*indices.shape, 1])
      ones: splat(indices.shape, 1, weight.dtype)
      uses: gather(scatter_data(splat(weight.shape[:1], 0, weight.dtype), each, ones, True), each)
      # These have the value of `rows`, and the gradient that PyTorch gives them.
      scaled: detach(rows) + (rows - detach(rows)) / uses if scale_grad_by_freq else rows
    is: scaled if padding_idx < 0 else where(each == padding_idx, detach(rows), scaled)
  index_select(self, index; dim): gather(self, index, dim)
  gather(self, index; dim, sparse_grad): gather_elements(self, index, dim)
  take(self, index): gather(reshape(self, [self.size]), index)
  index | _unsafe_index(self, *indices): nodegen_standard.aten.indexing.index
  index_put | _unsafe_index_put(self, *indices, values; accumulate):
    nodegen_standard.aten.indexing.index_put
  put(self, index, source; accumulate): nodegen_standard.aten.indexing.put
  scatter(self, index, src, value; dim, reduce): nodegen_standard.aten.indexing.scatter
  scatter_add(self, index, src; dim): nodegen_standard.aten.indexing.scatter_add
  scatter_reduce(self, index, src; dim, reduce, include_self):
    nodegen_standard.aten.indexing.scatter_reduce
  index_reduce(self, index, source; dim, reduce, include_self):
    nodegen_standard.aten.indexing.index_reduce
  diagonal_scatter(self, src; offset, dim1, dim2): nodegen_standard.aten.indexing.diagonal_scatter
  as_strided_scatter(self, src; size, stride, storage_offset, self_layout):
    nodegen_standard.aten.indexing.as_strided_scatter
  slice_scatter(self, src; dim, start, end, step): nodegen_standard.aten.indexing.slice_scatter
  select_scatter(self, src; dim, index): nodegen_standard.aten.indexing.select_scatter
  masked_scatter(self, mask, source):
    let:
      marks: broadcast(mask, result.shape)
      places: maximum(cumsum(reshape(cast(marks, int64), [marks.size]), 0) - 1, 0)
    is: where(marks, reshape(gather(reshape(source, [source.size]), places), result.shape), self)
  nonzero(self): transpose(nonzero(self, result.shape[0]), [1, 0])
  masked_select(self, mask):
    let:
      elements: where(mask, self, self)
      marks: broadcast(mask, elements.shape)
    is: compress(reshape(elements, [marks.size]), reshape(marks, [marks.size]), result.shape[0])
  _unique2(self; sorted, return_inverse, return_counts):
    let: {found: "unique(reshape(self, [self.size]), result.shape[0])"}
    is: "[found.values, found.inverse, found.counts]"
  unique_dim(self; dim, sorted, return_inverse, return_counts):
    let: {found: "unique(self, result.shape[dim], dim)"}
    is: "[found.values, found.inverse, found.counts]"
  repeat_interleave.Tensor(repeats; output_size): nodegen_standard.aten.searching.repeats
  searchsorted(sorted_sequence, self, sorter; out_int32, right, side):
    nodegen_standard.aten.searching.searchsorted
  bucketize(self, boundaries; out_int32, right): nodegen_standard.aten.searching.bucketize

  # Reductions

  sum(self; dim): sum(cast(self, result.dtype), aten_axes(self.ndim, dim))
  mean(self; dim): mean(cast(self, result.dtype), aten_axes(self.ndim, dim))
  prod(self; dim): prod(cast(self, result.dtype), aten_axes(self.ndim, dim))
  amax | max.default(self; dim) if self.dtype != bool: amax(self, aten_axes(self.ndim, dim))
  amin | min.default(self; dim) if self.dtype != bool: amin(self, aten_axes(self.ndim, dim))
  any | amax | max.default(self; dim): amax(cast(cast(self, bool), uint8), aten_axes(self.ndim, dim))
  all | amin | min.default(self; dim): amin(cast(cast(self, bool), uint8), aten_axes(self.ndim, dim))
  argmax(self; dim): argmax(reshape(self, [self.size]), 0) if dim is None else argmax(self, dim)
  argmin(self; dim): argmin(reshape(self, [self.size]), 0) if dim is None else argmin(self, dim)
  max.dim(self; dim):
    let: {places: "argmax(self, dim, True)"}
    is: "[gather_elements(self, places, dim), places]"
  min.dim(self; dim):
    let: {places: "argmin(self, dim, True)"}
    is: "[gather_elements(self, places, dim), places]"
  var.correction(self; dim, correction):
    let: &variance
      axes: aten_axes(self.ndim, dim)
      centre: mean(self, axes, True)
      count: scalar(prod(self.shape[axis] for axis in axes), self.dtype)
      variance: sum((self - centre) * (self - centre), axes) / maximum(count - (1 if correction is None else correction), 0)
    is: variance
  var_mean.correction(self; dim, correction): {let: *variance, is: "[variance, centre]"}
  cumsum(self; dim): cumsum(cast(self, result.dtype), dim)
  cumprod(self; dim): cumprod(cast(self, result.dtype), dim)
  cummax(self; dim): nodegen_standard.aten.searching.running_maximum
  cummin(self; dim): nodegen_standard.aten.searching.running_minimum
  logcumsumexp(self; dim): nodegen_standard.aten.searching.running_log_sum
  topk(self; k, dim, largest, sorted): topk(self, k, dim, largest)
  sort(self; stable, dim, descending): topk(self, self.shape[dim], dim, descending)
  kthvalue(self; k, dim):
    let: {least: "topk(self, k, dim, False)", last: "along_axis(self.ndim, dim, -1, None)"}
    is: "[least.values[last], least.indices[last]]"
  median(self; dim): nodegen_standard.aten.searching.median
  nanmedian(self; dim): nodegen_standard.aten.searching.nanmedian
  histc(self; bins, min, max) if min < max:
    let:
      x: reshape(cast(self, float64), [self.size, 1])
      places: minimum(cast((x - min) * bins / (max - min), int64), bins - 1)
      counts: reshape(cast((x >= min) & (x <= max), int64), [self.size])
    is: scatter_data(splat([bins], 0, int64), maximum(places, 0), counts, True)

  # Layers

  softmax | _softmax(self; dim, half_to_float): softmax(cast(self, result.dtype), dim)
  log_softmax | _log_softmax(self; dim, half_to_float): log_softmax(cast(self, result.dtype), dim)
  _safe_softmax(self; dim):
    let: {is_blind: "amax(self, [dim], True) == -inf"}
    is: where(is_blind, 0, softmax(cast(where(is_blind, 0, self), result.dtype), dim))
  linalg_vector_norm(self; ord, dim): nodegen_standard.aten.layers.vector_norm
  addbmm(self, batch1, batch2; beta, alpha):
    let: {total: "sum(batch1 @ batch2, [0]) * alpha"}
    is: total if beta == 0 else total + self * beta
  mm | bmm(self, mat2): self @ mat2
  matmul(self, other) if self.ndim > 1 and other.ndim > 1: self @ other
  addmm(self, mat1, mat2; beta, alpha) if beta == alpha == 1: mat1 @ mat2 + self
  linear(input, weight, bias) if weight.ndim == 2:
    fully_connected(input, transpose(weight, [1, 0]), bias)
  _linalg_det(A): det(A)
  _trilinear(i1, i2, i3; expand1, expand2, expand3, sumdim, unroll_dim):
    nodegen_standard.aten.layers.trilinear
  _cdist_forward(x1, x2; p, compute_mode): nodegen_standard.aten.layers.distances
  _pdist_forward(self; p): nodegen_standard.aten.layers.pairwise_distances
  dropout | alpha_dropout | feature_dropout(input; p, train) if not train or p == 0: input
  layer_norm | native_layer_norm(input, weight, bias; normalized_shape, eps, cudnn_enable):
    let:
      axes: range(input.ndim - len(normalized_shape), input.ndim)
      scale: splat(normalized_shape, 1, input.dtype) if weight is None else weight
      centre: mean(input, axes, True)
      spread: rsqrt(mean((input - centre) * (input - centre), axes) + eps)
    is: "[layer_normalization(input, scale, bias, axes[0], eps), centre, spread]"
  ? >-
    batch_norm | _native_batch_norm_legit_no_training(input, weight, bias, running_mean, running_var;
    training, momentum, eps, cudnn_enabled) if not training
  : >-
    batch_normalization(
      input,
      splat(running_mean.shape, 1, input.dtype) if weight is None else weight,
      splat(running_mean.shape, 0, input.dtype) if bias is None else bias,
      running_mean, running_var, 1, eps,
    )
  convolution(input, weight, bias; stride, padding, dilation, transposed, output_padding, groups):
    nodegen_standard.aten.windows.convolution
  ? >-
    convolution_backward(grad_output, input, weight; bias_sizes, stride, padding, dilation, transposed,
    output_padding, groups, output_mask)
  : nodegen_standard.aten.windows.convolution_backward
  max_pool2d_with_indices | max_pool3d_with_indices(self; kernel_size, stride, padding, dilation, ceil_mode, operator):
    nodegen_standard.aten.windows.max_pool
  avg_pool2d | avg_pool3d(self; kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, operator):
    nodegen_standard.aten.windows.avg_pool
  _adaptive_avg_pool2d | _adaptive_avg_pool3d(self; output_size):
    let: {sizes: "self.shape[-len(output_size):]"}
    is: adaptive_avg_pool(reshape(self, [prod(self.shape[:-len(sizes)]), 1, *sizes]), output_size)
  adaptive_max_pool2d | adaptive_max_pool3d(self; output_size):
    nodegen_standard.aten.windows.adaptive_max_pool
  ? >-
    upsample_nearest1d | upsample_nearest2d | upsample_nearest3d | _upsample_nearest_exact1d |
    _upsample_nearest_exact2d | _upsample_nearest_exact3d | upsample_linear1d | upsample_bilinear2d |
    upsample_trilinear3d | upsample_bicubic2d | _upsample_bilinear2d_aa(self, input; output_size,
    align_corners, scales, scales_d, scales_h, scales_w, scale_factors, operator)
  : nodegen_standard.aten.windows.upsample
  grid_sampler | grid_sampler_2d | grid_sampler_3d(input, grid; interpolation_mode, padding_mode, align_corners): >-
    grid_sample(
      input, grid, ["linear", "nearest", "cubic"][interpolation_mode],
      ["zeros", "border", "reflection"][padding_mode], align_corners,
    )
  ? >-
    embedding_bag(weight, indices, offsets, per_sample_weights; scale_grad_by_freq, mode, sparse,
    include_last_offset, padding_idx) if padding_idx is None and not scale_grad_by_freq
  : embedding_bag(weight, indices, offsets, per_sample_weights, ["sum", "mean", "max"][mode], include_last_offset)
  ? >-
    scaled_dot_product_attention | _scaled_dot_product_flash_attention_for_cpu(query, key, value,
    attn_mask; dropout_p, is_causal, scale, enable_gqa) if dropout_p == 0
  : nodegen_standard.aten.layers.attention
  ? >-
    _scaled_dot_product_flash_attention_for_cpu_backward(grad_out, query, key, value, attn_mask; out,
    logsumexp, dropout_p, is_causal, scale) if dropout_p == 0
  : nodegen_standard.aten.layers.attention_backward
  ? >-
    lstm.input | gru.input | rnn_tanh.input | rnn_relu.input(input, hx, *params; has_biases,
    num_layers, dropout, train, bidirectional, batch_first, operator) if not (train and dropout)
  : nodegen_standard.aten.recurrent.recurrent

  # The quantized ops of PT2E. Levels may have a narrower range than their type.

  quantized_decomposed::quantize_per_tensor(input, scale, zero_point; quant_min, quant_max):
    let:
      levels: quantize(input, reshape(cast(scale, input.dtype), []), reshape(cast(zero_point, result.dtype), []))
    is: &limited >-
      levels if [quant_min, quant_max] == [dtype_min(result.dtype), dtype_max(result.dtype)]
      else minimum(maximum(levels, quant_min), quant_max)
  quantized_decomposed::quantize_per_channel(input, scales, zero_points; axis, quant_min, quant_max):
    let:
      each: &channels "[input.shape[axis], *[1] * (input.ndim - 1 - axis % input.ndim)]"
      levels: quantize(input, reshape(cast(scales, input.dtype), each), reshape(cast(zero_points, result.dtype), each))
    is: *limited
  quantized_decomposed::dequantize_per_tensor(input, scale, zero_point; quant_min, quant_max, out_dtype):
    dequantize(input, reshape(cast(scale, result.dtype), []), reshape(cast(zero_point, input.dtype), []))
  quantized_decomposed::dequantize_per_channel(input, scales, zero_points; axis, quant_min, quant_max, out_dtype):
    let:
      each: *channels
      zeros: scalar(0, input.dtype) if zero_points is None else reshape(cast(zero_points, input.dtype), each)
    is: dequantize(input, reshape(cast(scales, result.dtype), each), zeros)
