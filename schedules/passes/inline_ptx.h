// Puts PTX instructions into a kernel that LLVM has no way to ask for. Each crosses LLVM as a call
// to an undefined function, and its text then takes the place of that call.
#pragma once

#include <Halide.h>

#include <regex>
#include <string>
#include <vector>

namespace halmoe::schedules::passes {

using namespace Halide;
namespace ir = Halide::Internal;

#if HALIDE_VERSION_MAJOR == 21

class InlinePtx {
 public:
  /// In `text`, $0 to $9 are the arguments and $r is the result.
  Expr value(Type type, const std::string& text, const std::vector<Expr>& arguments = {}) {
    snippets_.push_back(text);
    return ir::Call::make(type, "ptx_" + std::to_string(snippets_.size() - 1), arguments,
                          ir::Call::Extern);
  }

  ir::Stmt statement(const std::string& text, const std::vector<Expr>& arguments = {}) {
    return ir::Evaluate::make(value(Int(32), text, arguments));
  }

  /// What the instructions need around them.
  struct Surroundings {
    std::string header;        ///< Replaces the lines that give the version and the target.
    std::string declarations;  ///< Before the kernel.
    std::string directives;    ///< Between its parameters and its body.
    std::string registers;     ///< At the start of its body.
  };

  /// Compiles the one kernel in `pipeline`, ahead of Halide, and edits its text.
  [[nodiscard]] ir::Stmt offload(const ir::Stmt& pipeline, const Target& target,
                                 const Surroundings& around) const {
    SourceEditor editor([&](const std::string& ptx) { return surround(expand(ptx), around); });
    return editor.mutate(ir::inject_gpu_offload(pipeline, target));
  }

 private:
  class SourceEditor : public ir::IRMutator {
   public:
    explicit SourceEditor(std::function<std::string(const std::string&)> edit)
        : edit_(std::move(edit)) {}

   protected:
    using IRMutator::visit;

    Expr visit(const ir::Variable* variable) override {
      if (variable->name != "cuda_gpu_source_kernels.buffer") return variable;
      if (!edited_.defined()) {
        const std::string text = edit_(static_cast<const char*>(variable->image.data()));
        edited_ = Buffer<uint8_t>(static_cast<int>(text.size() + 1), variable->image.name());
        std::copy_n(text.c_str(), text.size() + 1, edited_.data());
      }
      return ir::Variable::make(variable->type, variable->name, edited_);
    }

   private:
    std::function<std::string(const std::string&)> edit_;
    Buffer<uint8_t> edited_;
  };

  /// LLVM writes each call as a block of its own, which stores the arguments and loads the result.
  [[nodiscard]] std::string expand(std::string ptx) const {
    const std::regex callee(R"(\bptx_(\d+))");
    const std::regex result(R"(ld\.param\S+\s+(%\w+),)");
    const std::regex argument(R"(st\.param\S+\s+\[param(\d+)\], ([^;]+);)");
    for (std::size_t at = 0; (at = ptx.find("{ // callseq", at)) != std::string::npos; ++at) {
      const std::string call = ptx.substr(at, ptx.find("} // callseq", at) - at);
      std::smatch found;
      if (!std::regex_search(call, found, callee)) continue;
      std::string text = snippets_.at(std::stoi(found[1]));
      if (std::regex_search(call, found, result)) text = ir::replace_all(text, "$r", found[1]);
      for (std::sregex_iterator it(call.begin(), call.end(), argument), end; it != end; ++it) {
        text = ir::replace_all(text, "$" + it->str(1), it->str(2));
      }
      ptx.replace(at, call.size(), "{ " + text);
    }
    return std::regex_replace(ptx, std::regex(R"(\.extern \.func[^;]*\bptx_\d+[^;]*;)"), "");
  }

  static std::string surround(std::string ptx, const Surroundings& around) {
    const std::size_t version = ptx.find(".version");
    const std::size_t address_size = ptx.find(".address_size");
    ptx.insert(ptx.find("\n{", ptx.find(".entry")), "\n" + around.directives);
    ptx.insert(ptx.find("\n{", ptx.find(".entry")) + 2, "\n" + around.registers);
    ptx.insert(ptx.find('\n', address_size), "\n" + around.declarations);
    return ptx.replace(version, address_size - version, around.header + "\n");
  }

  std::vector<std::string> snippets_;
};

#endif

}  // namespace halmoe::schedules::passes
