#include "cpu/adam.h"
#include "cpu/attention.h"
#include "cpu/catalog_gradient.h"
#include "cpu/catalog_loss.h"
#include "cpu/catalog_topk.h"
#include "cpu/dense.h"
#include "cpu/discriminator.h"
#include "cpu/history.h"
#include "cpu/mlp.h"
#include "cpu/pool.h"
#include "cpu/project.h"
#include "cpu/pruned_topk.h"
#include "cpu/row_step.h"
#include "cpu/sampled_loss.h"
#include "cpu/table_step.h"

#include "shared/attention_entry.h"
#include "shared/bind.h"

// The modules that this CPU can run, slowest first.
static pybind11::list instruction_sets() {
  pybind11::list names;
  names.append("baseline");
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return names;
  names.append("avx2");
  if (!__builtin_cpu_supports("avx512f") || !__builtin_cpu_supports("avx512bw") ||
      !__builtin_cpu_supports("avx512dq") || !__builtin_cpu_supports("avx512vl"))
    return names;
  names.append("avx512");
  if (__builtin_cpu_supports("avx512bf16")) names.append("avx512_bf16");
#endif
  return names;
}

PYBIND11_MODULE(MODULE_NAME, module) {
  DAGA_BIND_SHARED(module);
  DAGA_BIND(module, adam);
  DAGA_BIND(module, catalog_step);
  DAGA_BIND(module, history_step);
  DAGA_BIND(module, mlp_forward);
  DAGA_BIND(module, mlp_backward);
  DAGA_BIND(module, dense_forward);
  DAGA_BIND(module, dense_backward);
  DAGA_BIND(module, project_forward);
  DAGA_BIND(module, project_backward);
  DAGA_BIND(module, sort_draws);
  DAGA_BIND(module, catalog_loss);
  DAGA_BIND(module, catalog_gradient);
  DAGA_BIND(module, catalog_topk);
  DAGA_BIND(module, pruned_topk);
  DAGA_BIND(module, sampled_loss);
  DAGA_BIND(module, history_row_step);
  DAGA_BIND(module, entries_row_step);
  module.def("instruction_sets", instruction_sets);
  module.attr("LANES") = daga::kLanes;
  module.attr("HAS_PAIRS") = daga::kHasPairs;
}
