#include <sched.h>

#include <cstdlib>
#include <thread>

#include "tests/cpp/layer_case.h"

namespace halmoe::test {
namespace {

LayerCase threaded_case() {
  Random random(0);
  return {random, {64, 256, 128, 8, 2}};
}

class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) {
    if (const char* old = std::getenv(name)) old_ = old;
    setenv(name, value, 1);
  }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { setenv(name_, old_.c_str(), 1); }

 private:
  const char* name_;
  std::string old_;
};

/// Counts, and fails one allocation.
struct Ledger {
  int attempts = 0;
  int failing = -1;
  std::size_t held = 0;

  Allocator allocator() {
    return {[this](std::size_t bytes, std::size_t alignment) -> void* {
              if (attempts++ == failing) return nullptr;
              held += bytes;
              return std::aligned_alloc(alignment, (bytes + alignment - 1) / alignment * alignment);
            },
            [this](void* memory, std::size_t bytes) {
              held -= bytes;
              std::free(memory);
            }};
  }
};

TEST(Context, FollowsTheEnvironment) {
  for (const Isa isa : available_isas()) {
    const ScopedVariable cap("HALMOE_ISA", std::string(name_of(isa)).c_str());
    EXPECT_EQ(Context().isa(), isa);
  }
  const Isa foreign = isas_of_architecture().front() == Isa::neon ? Isa::avx2 : Isa::neon;
  EXPECT_EQ(Context({.max_isa = foreign}).isa(), Context().isa());
  const ScopedVariable threads("HALMOE_NUM_THREADS", "5");
  EXPECT_EQ(Context().num_threads(), 5);
  EXPECT_EQ(Context({.num_threads = 2}).num_threads(), 2);
}

TEST(Context, NamesABadVariable) {
  for (const char* name : {"HALMOE_ISA", "HALMOE_NUM_THREADS"}) {
    for (const char* value : {"fast", "0", "-1", "2x", "99999999999"}) {
      const ScopedVariable variable(name, value);
      EXPECT_TRUE(fails(ErrorKind::value, name, [] { return Context(); }));
    }
  }
}

TEST(Context, FollowsAffinity) {
  const ScopedVariable unset("HALMOE_NUM_THREADS", "");
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(Context().num_threads(), 1);
  }).join();
}

TEST(Context, BorrowsAParallelForAndNeverNestsIt) {
  const LayerCase c = threaded_case();
  int calls = 0;
  bool is_inside = false;
  Context context({.num_threads = 4, .parallel_for = [&](int count, const auto& task) {
                     EXPECT_FALSE(std::exchange(is_inside, true));
                     EXPECT_LE(count, 4);
                     for (int i = count - 1; i >= 0; --i) task(i);
                     is_inside = false;
                     ++calls;
                   }});
  c.expect_reference(context);
  EXPECT_GT(calls, 0);
}

TEST(Context, RefusesASecondCallAtOnce) {
  const LayerCase c = threaded_case();
  std::optional<Context> context;
  context.emplace(ContextOptions{.num_threads = 2, .parallel_for = [&](int, const auto& task) {
                                   EXPECT_TRUE(fails(ErrorKind::value, "serving another call",
                                                     [&] { c.in_place(context.value()); }));
                                   task(0);
                                   task(1);
                                 }});
  EXPECT_TRUE(is_close(c.in_place(*context), c.expected()));
}

TEST(Context, AllocatesNothingOnceWarm) {
  LayerCase c = threaded_case();
  Ledger ledger;
  Context context({.allocator = ledger.allocator()});
  c.in_place(context);
  const int warm = ledger.attempts;
  c.ids = Array::filled(i32, c.ids.shape(), 3);
  c.in_place(context);
  EXPECT_EQ(ledger.attempts, warm);
  EXPECT_EQ(context.workspace_bytes(), ledger.held);
  context.release_workspace();
  EXPECT_EQ(ledger.held, 0);
}

TEST(Context, SurvivesEachAllocationFailing) {
  const LayerCase c = threaded_case();
  const Array expected = c.expected();
  for (int failing = 0;; ++failing) {
    Ledger ledger{.failing = failing};
    {
      Context context({.allocator = ledger.allocator()});
      const Array out = in_layout({f32, c.x.shape()}, Layout::transposed);
      const auto run = [&] { c.pack(context)(context, c.x, c.ids, c.weights, out); };
      if (!fails(ErrorKind::memory, "Experts: could not allocate", run)) {
        EXPECT_EQ(ledger.attempts, failing);
        EXPECT_GT(failing, 5);
        return;
      }
      EXPECT_TRUE(is_untouched(out));
      run();
      EXPECT_TRUE(is_close(out, expected));
    }
    EXPECT_EQ(ledger.held, 0);
  }
}

TEST(Context, RefusesWeightsPackedForAnotherInstructionSet) {
  const std::vector<Isa> isas = available_isas();
  if (isas.front() != Isa::baseline || isas.size() < 2) GTEST_SKIP() << "all share their registers";
  const LayerCase c = threaded_case();
  Context low({.max_isa = isas.front()});
  Context high({.max_isa = isas.back()});
  EXPECT_TRUE(fails(ErrorKind::value, "were packed for",
                    [&] { c.pack(low)(high, c.x, c.ids, c.weights, Array(f32, c.x.shape())); }));
}

}  // namespace
}  // namespace halmoe::test
