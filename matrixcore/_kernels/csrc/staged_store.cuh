// The store policy that sends every tile through shared memory and the general epilogue.
#include "portable_accumulators.cuh"

DEVICE bool store_from_registers(const Accumulators&, const EpilogueParams&, const WorkTile&, int,
                                 int, int) {
  return false;
}
