// Generator parameters that name a format as the CMake table does.
#pragma once

#include "generators/support.h"
#include "layouts/block_layout.h"

namespace halmoe::generators {

/// `Name` is QuantFormat or layouts::Encoding, which both number the rows of the table.
template <class Name>
class RowParam : public GeneratorParam<Name> {
 public:
  explicit RowParam(const std::string& name) : GeneratorParam<Name>(name, Name::q8_0, rows()) {}

 private:
  static std::map<std::string, Name> rows() {
    std::map<std::string, Name> named;
    for (const layouts::Format& format : layouts::kFormats)
      named.emplace(format.name, static_cast<Name>(named.size()));
    return named;
  }
};

using FormatParam = RowParam<QuantFormat>;
using EncodingParam = RowParam<layouts::Encoding>;

}  // namespace halmoe::generators
