// A dense A in a stage.
#include "wgmma_operand.cuh"

struct StagedA : StagedOperand<kTileM, kKMajorA> {
  static DEVICE const TensorMap& source(const Arguments& args) { return args.a; }
  static DEVICE u32 positions(u32, int, int) { return 0; }
};
