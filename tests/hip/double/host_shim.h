// Put before a HIP kernel's source, this makes it host code whose lanes the simulator runs.
#include "simulator.h"

#define _Pragma(text)  // rolled loops compile faster
#define amdgpu_flat_work_group_size(least, most) used
#define __bf16 short  // only its bits are passed on
#define dynamic_shared simulated_lds
#define __builtin_amdgcn_workitem_id_y() simulated_thread
#define __builtin_amdgcn_workgroup_id_x() simulated_block
#define __builtin_amdgcn_readfirstlane(value) (value)
#define __builtin_amdgcn_exp2f __builtin_exp2f
#define __builtin_amdgcn_rcpf(value) (1 / (value))
#define __builtin_amdgcn_fence(...)
#define __builtin_amdgcn_sched_barrier(mask)
#define __builtin_amdgcn_s_barrier simulate_block_barrier
#define __builtin_amdgcn_wave_barrier simulate_wave_barrier

template <class A, class D, class... Modifiers>
D plain_product(const MatrixForm& form, A a, A b, D d, Modifiers... modifiers) {
  if ((modifiers || ...)) simulate_fault("a modifier of a matrix instruction is not zero");
  simulate_matrix(&form, &a, &b, &d);
  return d;
}

// RDNA's integer instructions take the operands' signedness as flags.
template <class A, class D>
D flagged_product(MatrixForm form, bool a_signed, A a, bool b_signed, A b, D d, bool clamps) {
  const Format without_sign = form.a.format == i8 ? u8_ : u4;
  if (!a_signed) form.a.format = without_sign;
  if (!b_signed) form.b.format = without_sign;
  return plain_product(form, a, b, d, clamps);
}

// CDNA4's f8f6f4 instructions take each operand's format as a number, which also picks its map.
template <class A, class D, class... Scales>
D selected_product(const MatrixForm (&forms)[5], A a, A b, D d, int a_format, int b_format,
                   Scales... scales) {
  MatrixForm form = forms[a_format];
  form.b = forms[b_format].b;
  return plain_product(form, a, b, d, scales...);
}
