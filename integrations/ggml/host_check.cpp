#include "integrations/ggml/host_check.h"

#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>
#include <utility>

#include "ggml-backend-impl.h"
#include "ggml-cpp.h"
#include "ggml-impl.h"
#include "integrations/ggml/layer_pattern.h"
#include "integrations/ggml/tensors.h"

namespace halmoe::ggml {
namespace {

void require(bool agrees, const std::string& subject) {
  if (agrees) return;
  throw std::runtime_error(
      "this program's ggml differs from the one that halmoe was built for, in " + subject +
      "; build the back end from its source, with scripts/llama-cpp");
}

/// A program with ggml linked into it, as Ollama is, would hand its structs to a second copy.
void check_loader(const void* loader) {
  Dl_info loading{};
  Dl_info bound{};
  dladdr(loader, &loading);
  dladdr(reinterpret_cast<void*>(ggml_backend_load), &bound);
  if (loading.dli_fbase == bound.dli_fbase) return;
  throw std::runtime_error("this program has a ggml of its own, which is not " +
                           std::string(bound.dli_fname));
}

using Word = std::uintptr_t;
using Function = Word (*)();

/// Any of ggml's structs, in which every word is a different function. What the host calls or reads
/// in it tells the offset at which the host keeps a member.
class Decoy {
 public:
  template <class Struct>
  Struct* as() {
    return reinterpret_cast<Struct*>(words_.data());
  }

  /// Of the word that was called last.
  static std::size_t called() { return std::exchange(last_called, SIZE_MAX); }

  /// Of a word that was read.
  [[nodiscard]] std::size_t offset_of(auto read) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): it is compared, and never called.
    return (std::ranges::find(words_, reinterpret_cast<Function>(read)) - words_.begin()) *
           sizeof(Word);
  }

 private:
  static constexpr std::size_t kWords = 64;
  static inline thread_local std::size_t last_called = SIZE_MAX;

  template <std::size_t kIndex>
  static Word note_call() {
    last_called = kIndex * sizeof(Word);
    return 0;
  }
  template <std::size_t... kIndices>
  static std::array<Function, kWords> functions(std::index_sequence<kIndices...>) {
    return {note_call<kIndices>...};
  }

  std::array<Function, kWords> words_ = functions(std::make_index_sequence<kWords>());
};

/// The member after a table gives the table's size, and a few of its slots give their order.
void check_tables() {
  Decoy decoy;
  const auto calls = [](std::size_t offset, auto function, auto... arguments) {
    function(arguments...);
    return Decoy::called() == offset;
  };

  auto* type = decoy.as<ggml_backend_buffer_type>();
  require(
      decoy.offset_of(ggml_backend_buft_get_device(type)) ==
              offsetof(ggml_backend_buffer_type, device) &&
          calls(offsetof(ggml_backend_buffer_type, iface.get_alignment),
                ggml_backend_buft_get_alignment, type) &&
          calls(offsetof(ggml_backend_buffer_type, iface.is_host), ggml_backend_buft_is_host, type),
      "struct ggml_backend_buffer_type");

  auto* buffer = decoy.as<ggml_backend_buffer>();
  require(
      decoy.offset_of(ggml_backend_buffer_get_type(buffer)) ==
              offsetof(ggml_backend_buffer, buft) &&
          decoy.offset_of(ggml_backend_buffer_get_size(buffer)) ==
              offsetof(ggml_backend_buffer, size) &&
          calls(offsetof(ggml_backend_buffer, iface.init_tensor), ggml_backend_buffer_init_tensor,
                buffer, nullptr) &&
          calls(offsetof(ggml_backend_buffer, iface.clear), ggml_backend_buffer_clear, buffer, 0),
      "struct ggml_backend_buffer");

  auto* backend = decoy.as<ggml_backend>();
  require(decoy.offset_of(ggml_backend_get_device(backend)) == offsetof(ggml_backend, device) &&
              calls(offsetof(ggml_backend, iface.graph_compute), ggml_backend_graph_compute_async,
                    backend, nullptr),
          "struct ggml_backend");

  auto* device = decoy.as<ggml_backend_device>();
  require(
      decoy.offset_of(ggml_backend_dev_backend_reg(device)) == offsetof(ggml_backend_device, reg) &&
          calls(offsetof(ggml_backend_device, iface.supports_op), ggml_backend_dev_supports_op,
                device, nullptr) &&
          calls(offsetof(ggml_backend_device, iface.supports_buft), ggml_backend_dev_supports_buft,
                device, nullptr),
      "struct ggml_backend_device");

  // The host clears its struct before it has the device fill it.
  alignas(ggml_backend_dev_props) std::array<std::uint8_t, 1024> properties{};
  properties.fill(1);
  ggml_backend_dev_get_props(device, reinterpret_cast<ggml_backend_dev_props*>(properties.data()));
  require(std::ranges::count(properties, 0) == sizeof(ggml_backend_dev_props),
          "struct ggml_backend_dev_props");
}

void check_tensor(ggml_context* context) {
  const auto* first = reinterpret_cast<const std::byte*>(ggml_new_tensor_1d(context, {}, 1));
  const auto header = first - static_cast<const std::byte*>(ggml_get_mem_buffer(context));
  require(ggml_tensor_overhead() == header + sizeof(ggml_tensor), "struct ggml_tensor");

  ggml_tensor* matrix = ggml_new_tensor_2d(context, GGML_TYPE_I32, 3, 5);
  ggml_tensor* row = ggml_view_1d(context, matrix, 3, 24);
  ggml_set_output(row);
  require(matrix->type == GGML_TYPE_I32 && matrix->ne[1] == 5 && matrix->nb[1] == 12 &&
              row->src[0] == matrix && row->view_src == matrix && row->view_offs == 24 &&
              row->flags == GGML_TENSOR_FLAG_OUTPUT && ggml_get_name(row) == row->name,
          "struct ggml_tensor");
}

void check_graph(ggml_context* context) {
  ggml_cgraph* graph = ggml_new_graph_custom(context, 4, false);
  // The host puts the list of nodes right after the struct.
  require(static_cast<void*>(ggml_graph_nodes(graph)) == graph + 1 &&
              graph->nodes == ggml_graph_nodes(graph),
          "struct ggml_cgraph");
  ggml_tensor* node = ggml_sqr(context, ggml_new_tensor_1d(context, GGML_TYPE_F32, 1));
  ggml_build_forward_expand(graph, node);
  require(graph->n_nodes == 1 && node->flags == GGML_TENSOR_FLAG_COMPUTE, "struct ggml_cgraph");
}

/// Has the host make each node that the back end recognises. The others may have any number.
void check_operations(ggml_context* context) {
  ggml_tensor* x = ggml_new_tensor_2d(context, GGML_TYPE_F32, 2, 1);
  ggml_tensor* ids = ggml_new_tensor_1d(context, GGML_TYPE_I32, 1);
  const auto require_number = [](const ggml_tensor* node, bool agrees) {
    require(agrees, std::string("the number of ") + ggml_op_desc(node));
  };

  for (const auto& [op, node] : std::initializer_list<std::pair<ggml_op, const ggml_tensor*>>{
           {GGML_OP_NONE, x},
           {GGML_OP_ADD, ggml_add(context, x, x)},
           {GGML_OP_ADD_ID, ggml_add_id(context, x, x, ids)},
           {GGML_OP_MUL, ggml_mul(context, x, x)},
           {GGML_OP_SQR, ggml_sqr(context, x)},
           {GGML_OP_MUL_MAT, ggml_mul_mat(context, x, x)},
           {GGML_OP_MUL_MAT_ID, ggml_mul_mat_id(context, x, x, ids)},
           {GGML_OP_CONT, ggml_cont(context, x)},
           {GGML_OP_RESHAPE, ggml_reshape_1d(context, x, 2)},
           {GGML_OP_VIEW, ggml_view_1d(context, x, 1, 0)},
           {GGML_OP_PERMUTE, ggml_permute(context, x, 1, 0, 2, 3)},
           {GGML_OP_TRANSPOSE, ggml_transpose(context, x)},
           {GGML_OP_UNARY, ggml_relu(context, x)},
           {GGML_OP_GLU, ggml_swiglu(context, x)}}) {
    require_number(node, node->op == op);
  }
  for (const auto& [op, make] : {std::pair{GGML_UNARY_OP_SILU, &ggml_silu},
                                 {GGML_UNARY_OP_GELU, &ggml_gelu},
                                 {GGML_UNARY_OP_GELU_ERF, &ggml_gelu_erf},
                                 {GGML_UNARY_OP_RELU, &ggml_relu}}) {
    const ggml_tensor* node = make(context, x);
    require_number(node, ggml_get_unary_op(node) == op);
  }

  const ggml_tensor* with_limit = ggml_swiglu_oai(context, x, x, 2, 3);
  const auto require_glu = [&](ggml_glu_op op, const ggml_tensor* node) {
    require_number(node, ggml_get_glu_op(node) == op);
  };
  require_glu(GGML_GLU_OP_SWIGLU, ggml_swiglu(context, x));
  require_glu(GGML_GLU_OP_SWIGLU_OAI, with_limit);
  require_glu(GGML_GLU_OP_GEGLU, ggml_geglu(context, x));
  require_glu(GGML_GLU_OP_GEGLU_ERF, ggml_geglu_erf(context, x));
  require_glu(GGML_GLU_OP_REGLU, ggml_reglu(context, x));
#if GGML_BACKEND_API_VERSION >= 3
  require_glu(GGML_GLU_OP_SWIGLU_CLAMP, ggml_swiglu_clamp(context, x, x, 3));
#endif
  require(ggml_get_op_params_i32(ggml_swiglu_swapped(context, x), kGluIsSwapped) == 1 &&
              ggml_get_op_params_f32(with_limit, kGluAlpha) == 2 &&
              ggml_get_op_params_f32(with_limit, kGluLimit) == 3,
          "the parameters of GLU");
}

}  // namespace

void check_host(const void* loader) {
  check_loader(loader);
  check_tables();
  const ggml_context_ptr context(ggml_init({.mem_size = 1 << 16, .no_alloc = true}));
  check_tensor(context.get());
  check_graph(context.get());
  check_operations(context.get());
  const std::optional<std::string_view> odd_type = weight_type_that_differs();
  require(!odd_type, "the type " + std::string(odd_type.value_or("")));
}

}  // namespace halmoe::ggml
