// What an inference engine does: weights mapped from a file, one matrix for each expert; its own
// threads; and a shared expert.

#include <halmoe/halmoe.h>

#include <cmath>
#include <iostream>
#include <numeric>
#include <vector>

#include "moe_block.h"
#include "thread_pool.h"

int main() try {
  constexpr int kPromptTokens = 64;
  engine::Checkpoint checkpoint(engine::kParameters);
  engine::MoeBlock block(checkpoint, kPromptTokens);

  engine::ThreadPool pool(4);
  halmoe::Context context(
      {.num_threads = pool.size(),
       .parallel_for = [&](int count, const auto& task) { pool.parallel_for(count, task); }});

  std::vector<float> x(std::size_t{kPromptTokens} * engine::kWidth);
  std::vector<float> out(x.size());
  for (std::size_t i = 0; i < x.size(); ++i) x[i] = std::sin(static_cast<float>(i));

  // The first token's result is the same in a prompt and alone, to within rounding.
  std::vector<double> norms;
  for (const int tokens : {kPromptTokens, 1}) {
    const halmoe::Dims shape{tokens, engine::kWidth};
    block(context, {x.data(), halmoe::DType::f32, shape}, {out.data(), halmoe::DType::f32, shape});
    norms.push_back(
        std::sqrt(std::inner_product(out.begin(), out.begin() + engine::kWidth, out.begin(), 0.0)));
    std::cout << "batch of " << tokens << ": the first token's norm is " << norms.back() << '\n';
  }
  return std::abs(norms[0] - norms[1]) < 1e-4 * norms[0] ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
