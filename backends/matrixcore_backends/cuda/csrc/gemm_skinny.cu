// The GEMM of a few tokens with quantised weights, whose speed is that of reading the weights. They
// are mma.sync's A, and go from global memory straight to registers. A warp has 16 of their rows, a
// team of warps has the tile's, and a CTA's teams take the steps of K in turn. So a CTA has all of
// K for few rows: no sum passes between CTAs, and no warp waits for another until the end.
#include "generated.cuh"
#include "gate.cuh"
#include "skinny_mainloop.cuh"

// Each team's sums go through shared memory, and are added in the order of the teams.
DEVICE void store_sums(const Sums& acc, const Params& params, const Role& role) {
  const EpilogueParams& e = params.epilogue;
  const int pitch = 16 * params.team_warps.value + 4, team_step = role.tokens * pitch;
  float* const staged = reinterpret_cast<float*>(shared_memory()) + 16 * role.member;
  UNROLL for (int i = 0; i < 2 * kTokenBlocks; ++i) {
    const int token = i / 2 * 8 + role.lane % 4 * 2 + i % 2;
    const Vector<float, 2> rows = {acc.at[i / 2 * 4 + i % 2], acc.at[i / 2 * 4 + i % 2 + 2]};
    if (token < role.tokens)
      store(staged + role.team * team_step + token * pitch + role.lane / 4 * 2, rows);
  }
  block_barrier();

  const int own = role.lane % 16, width = 16 >> params.is_gated, column = role.block * width + own;
  if (own >= width || column >= e.n >> params.is_gated) return;
  const Destination to = destination(e, 0, 0);
  NO_UNROLL for (int token = 2 * role.team + role.lane / 16; token < role.tokens;
                 token += 2 * params.teams) {
    auto total = [&](int at) {
      const float* const first = staged + token * pitch + at;
      float sum = *first;
      UNROLL_BY(4) for (int team = 1; team < params.teams; ++team)
        sum = add(sum, first[team * team_step]);
      return sum;
    };
    const Run run = {role.first_token + token, column, false, 1};
    float sum[1] = {total(own)};
    if (params.is_gated) apply_gate<float>(e, to, sum, {total(own + 8)}, run);
    else apply_epilogue<false>(e, to, sum, run);
  }
}

// The kernel before may still be writing these, so they can only be asked into L2, which stays
// coherent with it. The epilogue's would otherwise be waited for after all else.
DEVICE void prefetch_first_loads(const Params& params, const Role& role, const WeightRows& rows) {
  const EpilogueParams& e = params.epilogue;
  if (role.turns) prefetch_to_l2(rows.codes_in(0, 0)), prefetch_to_l2(rows.codes_in(0, 1));
  if (role.team) return;
  if (e.column_scales.data) prefetch_to_l2(e.column_scales.data + rows.first * e.column_scales.row);
  if (e.c.data) prefetch_to_l2(e.c.data + role.first_token * e.c.row + rows.first * e.c.column);
}

KERNEL(kMostWarps * kLanes, 1) {
  Sums acc = {};
  const Role first(params, thread_index());
  SkinnyMainloop whole_steps = {params, first, acc};
  prefetch_first_loads(params, first, whole_steps.rows);
  pdl_wait_only();
  whole_steps.run();

  // Read afresh, or what follows from it would hold registers through the mainloop.
  const Role role(params, fresh_thread_index());
  if (role.team == params.ragged_team) {
    SkinnyMainloop last = {params, role, acc};
    if (kCode == kE2M1 && params.scale_type == kE4M3) last.take_ragged_turn<kLaneRuns>();
    else last.take_ragged_turn<1>();
  }
  // Any sooner, and the next kernel's CTAs would crowd on the SMs that have room.
  pdl_launch_next();
  store_sums(acc, params, role);
}
