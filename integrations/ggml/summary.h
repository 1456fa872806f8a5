// The one log line that says what the back end took.
#pragma once

#include <cstddef>
#include <set>
#include <span>

#include "halmoe/context.h"
#include "integrations/ggml/steps.h"

namespace halmoe::ggml {

class Summary {
 public:
  /// Counts the steps of a graph, or of one of its splits. The same weights never count twice.
  void add(const ggml_cgraph* graph, std::span<const Step> steps);

  /// Logs the first time that there is something to tell, and after that counts nothing.
  void log_once(const Context& context);

 private:
  std::set<const ggml_tensor*> weights_;
  int layers_ = 0;
  int expert_products_ = 0;
  int dense_products_ = 0;
  std::size_t packed_bytes_ = 0;
  std::size_t bytes_in_place_ = 0;
  bool is_logged_ = false;
};

}  // namespace halmoe::ggml
