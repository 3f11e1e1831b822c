// A convolution's A has a row for each output pixel, and along K each tap's channels in turn.
#include "numbers.cuh"

// The first position of an output pixel's window. It is negative within the padding.
struct Corner {
  int image, row, column;

  template <class Taps> static DEVICE Corner of(const Taps& taps, u32 pixel) {
    u32 row = take_remainder(pixel, taps.pixels);
    const int column = take_remainder(row, taps.columns);
    return {int(pixel), int(row) * taps.stride[0] - taps.before[0],
            column * taps.stride[1] - taps.before[1]};
  }
};

// A place along K: its channel, and how far its tap lies from the window's corner.
struct Tap {
  int index, channel, down, across;

  template <class Taps> static DEVICE Tap of(const Taps& taps, u32 k) {
    const int channel = take_remainder(k, taps.channels), index = k;
    const int column = take_remainder(k, taps.filter_columns);
    return {index, channel, int(k) * taps.dilation[0], column * taps.dilation[1]};
  }
};
