nodes:
  AudioSpectrogram:
    doc: >-
      The magnitudes of the Fourier transform of each frame of a signal, times `window`. A frame is
      filled up with zeros to a power of two.
    types: {T: float}
    inputs:
      input: T[n]
      window: T[size]
    members:
      stride: {type: unsigned, domain: [1, 3]}
      magnitude_squared: {type: bool, default: true}
    let:
      count: (n - size) // stride + 1
      length: min(2 ** power for power in range(63) if 2 ** power >= size)
      frames: gather(input, iota(count)[:, None] * stride + iota(size)) * window
      spectrum: fft(pad(frames[..., None], [0, 0, 0, 0, length - size, 1]))[:, :length // 2 + 1]
    results:
      result: T[count, length // 2 + 1]
    require: [0 < size <= n and stride > 0]
    lower: batched_reduce_sum_square(spectrum, 2) if magnitude_squared else vector_norm(spectrum, 2)
    examples:
      - given: {input: [1, 2, 4], window: [1, 1], stride: 1}
        expect: {result: [[9, 1], [36, 4]]}

  MFCC:
    doc: >-
      The mel-frequency cepstral coefficients of a power spectrogram: the cosine transform of the
      logarithms of its magnitudes' sums under `filter_bank_count` triangles.
    types: {T: float}
    inputs:
      spectrogram: {type: "T[frames, bins]", domain: [0.5, 4]}
    members:
      sample_rate: {type: float, default: 16000}
      lower_frequency: {type: float, default: 20}
      upper_frequency: {type: float, default: 4000}
      filter_bank_count: {type: unsigned, default: 40}
      num_coefficients: {type: unsigned, default: 13}
    let:
      hertz: sample_rate / 2 / (bins - 1)
      lowest: log(1 + lower_frequency / 700)
      spacing: (log(1 + upper_frequency / 700) - lowest) / (filter_bank_count + 1)
      height: max(1 - abs((log(1 + k * hertz / 700) - lowest) / spacing - (bank + 1)), 0)
      first: int(1.5 + lower_frequency / hertz)
      last: int(upper_frequency / hertz)
      energy: sum(height * sqrt(spectrogram[f, k]) for k in range(first, last + 1))
      wave: sqrt(2 / filter_bank_count) * cos(pi * c * (bank + 0.5) / filter_bank_count)
    results:
      result: T[frames, num_coefficients]
    require:
      - bins > 1
      - 0 <= lower_frequency < upper_frequency <= sample_rate / 2
      - 0 < num_coefficients <= filter_bank_count
    element: >-
      result[f, c] = sum(wave * log(max(energy, 1e-12)) for bank in range(filter_bank_count))
    examples:
      - given:
          {spectrogram: [[1, 4, 1]], sample_rate: 8400, lower_frequency: 0, upper_frequency: 2100,
           filter_bank_count: 1, num_coefficients: 1}
        expect: {result: [[-39.07617]]}
      - given: {spectrogram: {shape: [2, 17]}, filter_bank_count: 3, num_coefficients: 2}
