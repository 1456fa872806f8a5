// Puts PTX instructions into a kernel that LLVM has no way to ask for. Each crosses LLVM as a call
// to an undefined function, and its text then takes the place of that call.
#pragma once

#include <Halide.h>

#include <ranges>
#include <sstream>
#include <string>
#include <vector>

#include "halmoe/dtype.h"
#include "layouts/tensor_tiles.h"

namespace halmoe::schedules::passes {

using namespace Halide;
namespace ir = Halide::Internal;

template <class... Parts>
std::string text_of(const Parts&... parts) {
  std::ostringstream text;
  (text << ... << parts);
  return text.str();
}

inline std::string ptx_name(DType type) {
  return type == DType::bf16 ? "bf16" : "f16";
}

/// As the braced operand of an instruction.
inline std::string vector_of(const std::vector<std::string>& registers) {
  std::string list;
  for (const std::string& name : registers) list += (list.empty() ? "{" : ",") + name;
  return list + "}";
}

/// Runs the case whose number is in the register `index`.
inline std::string switch_of(const std::string& index, const std::vector<std::string>& cases) {
  std::string targets;
  std::string bodies;
  for (std::size_t i = 0; i < cases.size(); ++i) {
    targets += text_of(i == 0 ? "" : ",", "case", i);
    bodies += text_of("case", i, ": ", cases[i], " bra.uni done;\n");
  }
  return text_of("cases: .branchtargets ", targets, "; brx.idx.uni ", index, ", cases;\n", bodies,
                 "done: ");
}

class InlinePtx {
 public:
  /// In `text`, $0 to $9 are the arguments and $r is the result.
  Expr value(Type type, const std::string& text, const std::vector<Expr>& arguments = {}) {
    snippets_.push_back(text);
    return ir::Call::make(type, text_of(kCallee, snippets_.size() - 1), arguments,
                          ir::Call::Extern);
  }

  ir::Stmt statement(const std::string& text, const std::vector<Expr>& arguments = {}) {
    return ir::Evaluate::make(value(Int(32), text, arguments));
  }

  /// Registers `stem`0 and so on, which LLVM never sees, and so never copies.
  void declare(const std::string& stem, int count, int bits = 32) {
    registers_ += text_of(".reg .b", bits, " ", stem, "<", count, ">;\n");
  }

  /// The address of dynamic shared memory. Without the shuffle, the assembler would work it out
  /// again at each use, from a register that is slow to read.
  Expr shared_memory() { return of_first_lane(value(Int(32), "mov.u32 $r, ring;")); }

  Expr of_first_lane(const Expr& word) {
    return value(word.type(), "shfl.sync.idx.b32 $r, $0, 0, 31, -1;", {word});
  }

  struct TensorMap {
    std::string buffer;
    std::vector<int> box;

    bool operator==(const TensorMap&) const = default;
  };

  /// The name of a further parameter of the kernel, which describes a buffer to the copy engine.
  std::string tensor_map(const TensorMap& map) {
    if (std::ranges::count(maps_, map) == 0) maps_.push_back(map);
    return text_of("tensor_map", std::ranges::find(maps_, map) - maps_.begin());
  }

  struct Launch {
    layouts::cuda::TensorUnit unit;
    int threads;
    int blocks_per_multiprocessor;
  };

  /// Compiles the one kernel in `pipeline`, ahead of Halide, and edits its text.
  [[nodiscard]] ir::Stmt offload(const ir::Stmt& pipeline, const Target& target,
                                 const Launch& launch) const {
    SourceEditor editor([&](const std::string& ptx) { return surround(expand(ptx), launch); });
    ir::Stmt all = editor.mutate(ir::inject_gpu_offload(pipeline, target));
    for (const TensorMap& map : std::views::reverse(maps_))
      all = ir::Block::make(encoding_of(map), all);
    return all;
  }

 private:
  static constexpr std::string_view kCallee = "ptx_";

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

  /// runtime/src/cuda/hooks.cpp has this function, and passes its result to the next launch.
  static ir::Stmt encoding_of(const TensorMap& map) {
    const std::vector<Expr> box(map.box.begin(), map.box.end());
    return ir::Evaluate::make(
        ir::Call::make(Int(32), "halmoe_cuda_map_tensor",
                       {ir::Variable::make(Handle(), "__user_context"),
                        ir::Variable::make(type_of<halide_buffer_t*>(), map.buffer + ".buffer"),
                        ir::Call::make(Handle(), ir::Call::make_struct, box, ir::Call::Intrinsic)},
                       ir::Call::Extern));
  }

  /// What lies between the first `open` from `at` on and the next `close`.
  static std::string between(const std::string& text, std::size_t at, std::string_view open,
                             char close) {
    const std::size_t first = text.find(open, at) + open.size();
    return text.substr(first, text.find(close, first) - first);
  }

  [[nodiscard]] std::string snippet_for(const std::string& call) const {
    std::string text = snippets_.at(std::stoi(call.substr(call.find(kCallee) + kCallee.size())));
    if (const std::size_t at = call.find("ld.param"); at != std::string::npos) {
      text = ir::replace_all(text, "$r", "%" + between(call, at, "%", ','));
    }
    for (std::size_t at = 0; (at = call.find("st.param", at)) != std::string::npos; ++at) {
      text = ir::replace_all(text, "$" + between(call, at, "[param", ']'),
                             between(call, at, "], ", ';'));
    }
    return text;
  }

  /// LLVM declares each callee, and writes each call as a block of its own, which stores the
  /// arguments and loads the result.
  [[nodiscard]] std::string expand(const std::string& ptx) const {
    std::string expanded;
    std::size_t done = 0;
    const auto replace_each = [&](std::string_view open, char close, const auto& replacement) {
      for (std::size_t at = done; (at = ptx.find(open, at)) != std::string::npos; ++at) {
        const std::size_t end = ptx.find(close, at) + 1;
        const std::string part = ptx.substr(at, end - at);
        if (part.find(kCallee) == std::string::npos) continue;
        expanded += ptx.substr(done, at - done) + replacement(part);
        done = ptx.find('\n', end);
      }
    };
    replace_each(".extern .func", ';', [](const std::string&) { return ""; });
    replace_each("{ // callseq", '}',
                 [&](const std::string& call) { return "{" + snippet_for(call) + "}"; });
    return expanded + ptx.substr(done);
  }

  [[nodiscard]] std::string surround(std::string ptx, const Launch& launch) const {
    const std::size_t version = ptx.find(".version");
    const std::size_t address_size = ptx.find(".address_size");
    const std::size_t body = ptx.find("\n{", ptx.find(".entry"));
    const std::size_t parameters_end = ptx.find("\n)", ptx.find(".entry"));
    ptx.insert(body + 2, "\n" + registers_);
    ptx.insert(body, text_of("\n.maxntid ", launch.threads, "\n.minnctapersm ",
                             launch.blocks_per_multiprocessor));
    for (std::size_t map = maps_.size(); map-- > 0;)
      ptx.insert(parameters_end, text_of(",\n.param .align 64 .b8 tensor_map", map, "[128]"));
    ptx.insert(ptx.find('\n', address_size), "\n.extern .shared .align 1024 .b8 ring[];");
    return ptx.replace(version, address_size - version,
                       launch.unit == layouts::cuda::TensorUnit::wgmma
                           ? ".version 8.0\n.target sm_90a\n"
                           : ".version 7.4\n.target sm_80\n");
  }

  std::vector<std::string> snippets_;
  std::string registers_;
  std::vector<TensorMap> maps_;
};

}  // namespace halmoe::schedules::passes
