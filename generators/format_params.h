// Generator parameters that name a format as the CMake table does.
#pragma once

#include "generators/support.h"
#include "halmoe/quant_format.h"

namespace halmoe::generators {

class FormatParam : public GeneratorParam<QuantFormat> {
 public:
  explicit FormatParam(const std::string& name)
      : GeneratorParam(name, QuantFormat::q8_0,
                       {{"q8_0", QuantFormat::q8_0},
                        {"q4_0", QuantFormat::q4_0},
                        {"mxfp4", QuantFormat::mxfp4},
                        {"q4_k", QuantFormat::q4_k},
                        {"q5_k", QuantFormat::q5_k},
                        {"q6_k", QuantFormat::q6_k},
                        {"q5_0", QuantFormat::q5_0}}) {}
};

}  // namespace halmoe::generators
