// The engine example, with the whole process's allocations and new threads counted.

#include <dlfcn.h>
#include <gtest/gtest.h>
#include <pthread.h>

#include <atomic>

#include "examples/engine/moe_block.h"
#include "examples/engine/thread_pool.h"

namespace {

std::atomic<int> allocations;
std::atomic<int> threads_started;

template <class Function>
Function* next_definition(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved.
extern "C" {

void* malloc(std::size_t bytes) {
  static auto* const next = next_definition(malloc, "malloc");
  ++allocations;
  return next(bytes);
}

void* aligned_alloc(std::size_t alignment, std::size_t bytes) {
  ++allocations;
  return next_definition(aligned_alloc, "aligned_alloc")(alignment, bytes);
}

int posix_memalign(void** block, std::size_t alignment, std::size_t bytes) {
  ++allocations;
  return next_definition(posix_memalign, "posix_memalign")(block, alignment, bytes);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*run)(void*),
                   void* argument) {
  ++threads_started;
  return next_definition(pthread_create, "pthread_create")(thread, attributes, run, argument);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace {

constexpr int kPromptTokens = 64;

class Engine : public testing::Test {
 protected:
  /// A prompt and a step of decoding. Each `seed` routes them differently.
  void run(halmoe::Context& context, int seed) {
    std::minstd_rand random(seed);
    for (float& value : x) value = std::uniform_real_distribution<float>(-1, 1)(random);
    for (const int tokens : {kPromptTokens, 1}) {
      const halmoe::Dims shape{tokens, engine::kWidth};
      block(context, {x.data(), halmoe::DType::f32, shape},
            {out.data(), halmoe::DType::f32, shape});
    }
  }

  engine::Checkpoint checkpoint{engine::kParameters};
  engine::MoeBlock block{checkpoint, kPromptTokens};
  std::vector<float> x = std::vector<float>(std::size_t{kPromptTokens} * engine::kWidth);
  std::vector<float> out = x;
};

TEST_F(Engine, StartsNoThreadAndOnceWarmAllocatesNothing) {
  engine::ThreadPool pool(3);
  int loops = 0;
  threads_started = 0;
  halmoe::Context context({.num_threads = 3, .parallel_for = [&](int count, const auto& task) {
                             ++loops;
                             pool.parallel_for(count, task);
                           }});
  allocations = 0;
  run(context, 1);
  EXPECT_GT(allocations.exchange(0), 0);
  for (int seed = 2; seed < 10; ++seed) run(context, seed);
  EXPECT_EQ(allocations.load(), 0);
  EXPECT_EQ(threads_started.load(), 0);
  EXPECT_GT(loops, 0);

  // The counter does see halmoe's own threads, and they compute the same bits.
  const std::vector<float> borrowed = out;
  halmoe::Context own({.num_threads = 3});
  run(own, 9);
  EXPECT_EQ(threads_started.load(), 2);
  EXPECT_TRUE(out == borrowed);
}

}  // namespace
