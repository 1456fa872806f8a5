// What a host program may do around a call: threads, fork, exit, and running out of memory.

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "tests/cpp/layer_case.h"
#include "tests/promises/suite.h"

namespace {

/// Counts allocations on every thread, and fails one of them.
struct Ledger {
  std::atomic<int> attempts = 0;
  std::atomic<int> failing = -1;
  std::atomic<int> held = 0;

  void* allocate(std::size_t bytes, std::size_t alignment) {
    if (attempts++ == failing) return nullptr;
    ++held;
    return std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
  }

  void release(void* block) {
    if (block != nullptr) --held;
    std::free(block);
  }
};

constinit Ledger ledger;
bool is_forked_child = false;

}  // namespace

// A child can only leak the records of the threads that it has lost.
// NOLINTNEXTLINE(bugprone-reserved-identifier): LeakSanitizer's hook.
extern "C" int __lsan_is_turned_off() {
  return is_forked_child ? 1 : 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
void* operator new(std::size_t bytes, const std::nothrow_t&) noexcept {
  return ledger.allocate(bytes, alignof(std::max_align_t));
}

void* operator new(std::size_t bytes) {
  if (void* block = operator new(bytes, std::nothrow)) return block;
  throw std::bad_alloc();
}

void operator delete(void* block) noexcept {
  ledger.release(block);
}

void operator delete(void* block, std::size_t) noexcept {
  ledger.release(block);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace halmoe::test {
namespace {

HALMOE_SUITE_ON_EACH_OPERATION(Hosts, best_isa());

Allocator from_the_ledger() {
  return {
      [](std::size_t bytes, std::size_t alignment) { return ledger.allocate(bytes, alignment); },
      [](void* block, std::size_t) { ledger.release(block); }};
}

void on_new_threads(int count, const std::function<void(int)>& task) {
  std::vector<std::jthread> threads;
  threads.reserve(count);
  for (int i = 0; i < count; ++i) threads.emplace_back(task, i);
}

TEST_P(Hosts, CallFromSeveralThreadsAndFromInsideTheirOwnLoop) {
  for_each_call(Scale::large, 2, [&](Dice&, const Arguments& a) {
    const Tensors expected = operation(context, a);
    on_new_threads(4, [&](int thread) {
      // Two start halmoe's threads, and two hand it the loop that they are inside.
      Context own = context_with({2, thread < 2 ? ParallelFor() : on_new_threads});
      for (int run = 0; run < 2; ++run) EXPECT_TRUE(have_same_bits(operation(own, a), expected));
    });
  });
}

TEST_P(Hosts, ForkAfterUseAndExitWithIdleWorkers) {
#if defined(HALMOE_TEST_EMULATED) || defined(__SANITIZE_THREAD__)
  GTEST_SKIP() << "qemu-user and TSan abort when a forked child starts a thread";
#endif
  for_each_call(Scale::large, 1, [&](Dice&, const Arguments& a) {
    const Tensors expected = operation(context, a);
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
      is_forked_child = true;
      alarm(300);
      static Context destroyed_at_exit = context_with({.num_threads = 3});
      const bool is_same = have_same_bits(operation(context, a), expected) &&
                           have_same_bits(operation(destroyed_at_exit, a), expected);
      // Destroying the inherited one must not wait for the parent's threads.
      context = Context();
      std::exit(is_same ? 0 : 1);
    }
    int status = -1;
    waitpid(child, &status, 0);
    EXPECT_EQ(status, 0);
  });
}

TEST_P(Hosts, EachAllocationMayFailAndNothingLeaks) {
  int failures = 0;
  const auto fail_each = [&](Dice& dice, const Arguments& dense) {
    const Arguments strided = placed_at_random(dice, dense, Edge::high);
    Arguments good = strided;
    operation.bind(good)(context);
    const Tensors expected = good.copy().results();
    for (int failing = 0, attempts = 1; failing < attempts && !HasFailure(); ++failing) {
      const int held = ledger.held;
      {
        Arguments a = strided;
        for (auto& [name, out] : a.outputs) copy_elements(dense.outputs.at(name), out);
        const BoundCall call = operation.bind(a);
        const ContextOptions options{
            .num_threads = 2, .allocator = from_the_ledger(), .max_isa = isa};
        std::optional<Context> scarce;
        std::optional<ErrorKind> kind;
        ledger.attempts = 0;
        ledger.failing = failing;
        try {
          call(scarce.emplace(options));
        } catch (const Error& error) {
          kind = error.kind();
        }
        ledger.failing = -1;
        attempts = ledger.attempts;
        if (kind) {
          ++failures;
          attempts = failing + 2;
          EXPECT_EQ(kind, ErrorKind::memory);
          for (const auto& [name, out] : a.outputs) EXPECT_TRUE(is_untouched(out)) << name;
          call(scarce ? *scarce : context);
        }
        EXPECT_TRUE(have_same_bits(a.results(), expected)) << "allocation " << failing;
      }
      EXPECT_EQ(ledger.held, held) << "allocation " << failing;
    }
  };
  for_each_call(Scale::small, 6, fail_each);
  // A large call starts threads too, and does without those that it cannot have.
  for_each_call(Scale::large, 1, fail_each);
  EXPECT_GT(failures, 0);
}

// So no allocation can fail on a worker.
TEST_P(Hosts, TasksAllocateNothingAndNorDoesARepeatedCall) {
  const auto watched = [](int count, const auto& task) {
    const int before = ledger.attempts;
    for (int i = 0; i < count; ++i) task(i);
    EXPECT_EQ(ledger.attempts, before);
  };
  for_each_call(Scale::large, 3, [&](Dice& dice, const Arguments& dense) {
    Arguments a = placed_at_random(dice, dense, Edge::high);
    Context borrowed = context_with({3, watched, from_the_ledger()});
    const BoundCall call = operation.bind(a);
    call(borrowed);
    const int warm = ledger.attempts;
    call(borrowed);
    // A Plan is its state and its memory.
    EXPECT_EQ(ledger.attempts - warm, a.plan ? 2 : 0);
  });
}

// CMakeLists.txt runs this on emulated old CPUs too.
TEST(Machine, RunsEveryOperationOnItsDefaultInstructionSet) {
  Context context;
  for (const Operation& operation : all_operations()) {
    for (int seed = 0; seed < 12; ++seed) {
      Dice dice(Scale::small, seed);
      Arguments a = placed_at_random(dice, operation.draw(dice), Edge::high);
      EXPECT_TRUE(gives_the_reference(operation, context, a)) << operation.name;
    }
  }
}

TEST(SharedObjects, ThreadsShareOneExpertsAndOnePlan) {
  Random random(0);
  const LayerCase c(random, {64, 256, 128, 8, 2});
  Context first;
  const Experts experts = c.pack(first);
  const Plan routing = plan(first, c.ids, 8);
  const auto run = [&](Context& context) {
    Tensors results{{"layer", {f32, c.x.shape()}}, {"rows", {f32, gather_shape(c.x, routing)}}};
    experts(context, c.x, c.ids, c.weights, results.at("layer"));
    gather(context, c.x, routing, results.at("rows"));
    return results;
  };
  const Tensors expected = run(first);
  on_new_threads(4, [&](int) {
    Context own({.num_threads = 2});
    for (int repeat = 0; repeat < 8; ++repeat) EXPECT_TRUE(have_same_bits(run(own), expected));
  });
}

}  // namespace
}  // namespace halmoe::test
