import numpy as np
import pytest

from single_op import agrees, floats, ours


@pytest.mark.parametrize("length", [5, 8, 13])
def test_dft_lengths(length):
    x = floats(2, 8, 3, 2)
    signal = x[..., 0] + 1j * x[..., 1]
    for given, how, expected in [
        (x, {}, np.fft.fft(signal, length, 1)),
        (x, {"inverse": 1}, np.fft.ifft(signal, length, 1)),
        (x[..., :1], {"onesided": 1}, np.fft.rfft(signal.real, length, 1)),
        (x, {"onesided": 1, "inverse": 1}, np.fft.irfft(signal, length, 1)),
    ]:
        (found,) = ours("DFT", [given, np.int64(length), np.int64(-3)], 20, **how)
        np.testing.assert_allclose(found @ [1, 1j][: found.shape[-1]], expected, atol=1e-5)


def test_stft():
    agrees("STFT", [floats(2, 50, 1), np.int64(7), floats(12)], 17, tolerance=1e-4)
    agrees("STFT", [floats(1, 50, 2), np.int64(7), None, np.int64(16)], 17, onesided=0)


@pytest.mark.parametrize(("bands", "length"), [(80, 400), (20, 512)])
def test_mel_weight_matrix(bands, length):
    sizes = [np.array(number) for number in (bands, length, 16000)]
    agrees("MelWeightMatrix", [*sizes, np.float32(20), np.float32(7600)], 17)


def test_stft_of_a_signal_of_rank_2():
    agrees("STFT", [floats(2, 50), np.int64(7), floats(12)], 17, tolerance=1e-4)
