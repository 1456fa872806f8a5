// Gives the arguments of a call in the C interface's types.
#pragma once

#include <deque>

#include "halmoe/c_api.h"
#include "tests/promises/operation.h"

namespace halmoe::test {

template <class Handle>
using Owned = std::shared_ptr<Handle>;

/// Throws with the message unless the status is HALMOE_OK.
void check(halmoe_status status);

halmoe_dims dims_of(const Dims& dims);
Dims dims_of(const halmoe_dims& dims);

Owned<halmoe_context> new_context(const halmoe_context_options* options = nullptr);

/// Everything that it gives lives as long as it does.
class CArguments {
 public:
  const DLTensor* view(const ConstTensor& tensor);

  /// Takes over the handle that `create(&handle)` makes.
  template <class Handle>
  Handle* own(void (*destroy)(Handle*), const auto& create) {
    Handle* handle = nullptr;
    check(create(&handle));
    owned_.emplace_back(Owned<Handle>(handle, destroy));
    return handle;
  }

  const halmoe_weights* weights(const ConstTensor& floats);
  const halmoe_weights* weights(const QuantizedTensor& quantized);
  const halmoe_weights* list(const std::vector<const halmoe_weights*>& matrices);
  const halmoe_weights* packed(halmoe_context* context, const halmoe_weights* w,
                               halmoe_precision precision = 0);

 private:
  struct View {
    halmoe_dims shape, strides;
    DLTensor tensor;
  };
  std::deque<View> views_;
  std::vector<Owned<void>> owned_;
};

}  // namespace halmoe::test
