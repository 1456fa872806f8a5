// A CUDA device for tests, through the driver alone. Without one they report a skip.
#pragma once

#include <dlfcn.h>

#include "tests/cpp/support.h"

namespace halmoe::test {

inline constexpr Device kDevice{.type = DeviceType::cuda};

/// Calls the CUDA driver, and returns whether that worked.
template <class... Arguments>
bool call_driver(const char* name, Arguments... arguments) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  void* function = library != nullptr ? dlsym(library, name) : nullptr;
  return function != nullptr &&
         reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
}

class Cuda : public testing::Test {
 protected:
  void SetUp() override {
    void* primary = nullptr;
    if (!call_driver("cuInit", 0) || !call_driver("cuDevicePrimaryCtxRetain", &primary, 0)) {
      GTEST_SKIP() << "there is no CUDA device";
    }
    ASSERT_TRUE(call_driver("cuCtxSetCurrent", primary));
    ASSERT_TRUE(call_driver("cuStreamCreate", &stream, 0));
    context = Context({.cuda_stream = stream, .check = false});
  }

  void TearDown() override {
    for (void* block : blocks_) EXPECT_TRUE(call_driver("cuMemFree_v2", block));
    if (stream != nullptr) call_driver("cuStreamDestroy_v2", stream);
  }

  void* allocate(std::size_t bytes) {
    void*& block = blocks_.emplace_back();
    EXPECT_TRUE(call_driver("cuMemAlloc_v2", &block, bytes));
    return block;
  }

  /// `source` is contiguous.
  Tensor upload(const Array& source) {
    const std::size_t bytes = source.size() * size_of(source.dtype());
    void* block = allocate(bytes);
    EXPECT_TRUE(call_driver("cuMemcpyHtoD_v2", block, source.data(), bytes));
    return {block, source.dtype(), source.shape(), {}, kDevice};
  }

  static Array download(const ConstTensor& source) {
    const Array copy(source.dtype(), source.shape());
    if (copy.size() == 0) return copy;
    EXPECT_TRUE(call_driver("cuMemcpyDtoH_v2", copy.data(), source.data(),
                            static_cast<std::size_t>(copy.size() * size_of(copy.dtype()))));
    return copy;
  }

  void* stream = nullptr;
  Context context;
  Random random{7};

 private:
  std::vector<void*> blocks_;
};

}  // namespace halmoe::test
