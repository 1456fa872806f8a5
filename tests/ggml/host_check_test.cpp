// Hosts that differ from the back end's headers. The program's own definitions below come before
// ggml's, and pass each call on unless a test has chosen them to differ.

#include <dlfcn.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>

#include "ggml-backend-impl.h"
#include "tests/ggml/host.h"

namespace {

enum class Difference : std::uint8_t { none, table, slot, tensor, graph, op, glu, name, size };
Difference difference = Difference::none;

template <class Function>
Function* ggmls(Function* /*own*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

ggml_backend_dev_t ggml_backend_get_device(ggml_backend_t backend) {
  return difference == Difference::table ? static_cast<ggml_backend_dev_t>(backend->context)
                                         : backend->device;
}

bool ggml_backend_dev_supports_buft(ggml_backend_dev_t device, ggml_backend_buffer_type_t buft) {
  return difference == Difference::slot ? device->iface.offload_op(device, nullptr)
                                        : device->iface.supports_buft(device, buft);
}

std::size_t ggml_tensor_overhead() {
  return ggmls(ggml_tensor_overhead, __func__)() + (difference == Difference::tensor ? 16 : 0);
}

ggml_tensor** ggml_graph_nodes(ggml_cgraph* cgraph) {
  return ggmls(ggml_graph_nodes, __func__)(cgraph) + (difference == Difference::graph ? 1 : 0);
}

ggml_tensor* ggml_sqr(ggml_context* ctx, ggml_tensor* a) {
  return difference == Difference::op ? ggml_sqrt(ctx, a) : ggmls(ggml_sqr, __func__)(ctx, a);
}

ggml_tensor* ggml_reglu(ggml_context* ctx, ggml_tensor* a) {
  return difference == Difference::glu ? ggml_geglu_quick(ctx, a)
                                       : ggmls(ggml_reglu, __func__)(ctx, a);
}

const char* ggml_type_name(ggml_type type) {
  const bool differs = difference == Difference::name && type == GGML_TYPE_Q4_0;
  return ggmls(ggml_type_name, __func__)(differs ? GGML_TYPE_IQ4_NL : type);
}

std::size_t ggml_row_size(ggml_type type, std::int64_t ne) {
  const bool differs = difference == Difference::size && type == GGML_TYPE_MXFP4;
  return ggmls(ggml_row_size, __func__)(type, ne) + (differs ? 1 : 0);
}

namespace halmoe::ggml_test {
namespace {

TEST(HostCheck, DeclinesAHostThatDiffers) {
  for (const auto& [each, subject] : {std::pair{Difference::table, "struct ggml_backend;"},
                                      {Difference::slot, "struct ggml_backend_device"},
                                      {Difference::tensor, "struct ggml_tensor"},
                                      {Difference::graph, "struct ggml_cgraph"},
                                      {Difference::op, "the number of"},
                                      {Difference::glu, "the number of"},
                                      {Difference::name, "the type q4_0"},
                                      {Difference::size, "the type mxfp4"}}) {
    difference = each;
    const Library library;
    difference = Difference::none;
    EXPECT_EQ(library.device(), nullptr) << subject;
    EXPECT_TRUE(library.has_logged(subject)) << library.log;
  }
}

TEST(HostCheck, DeclinesALoaderOtherThanItsGgml) {
  const Library library;
  ASSERT_NE(library.device(), nullptr) << library.log;
  void* handle = dlopen(std::getenv("GGML_BACKEND_PATH"), RTLD_NOW);
  EXPECT_EQ(reinterpret_cast<ggml_backend_init_t>(dlsym(handle, "ggml_backend_init"))(), nullptr);
  EXPECT_TRUE(library.has_logged("a ggml of its own")) << library.log;
  dlclose(handle);
}

}  // namespace
}  // namespace halmoe::ggml_test
