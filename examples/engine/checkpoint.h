// Stands in for a checkpoint: a temporary file of random bfloat16 values, mapped read-only.
#pragma once

#include <halmoe/halmoe.h>
#include <sys/mman.h>

#include <bit>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <random>
#include <system_error>
#include <vector>

namespace engine {

class Checkpoint {
 public:
  explicit Checkpoint(std::size_t elements) : bytes_(elements * sizeof(std::uint16_t)) {
    std::vector<std::uint16_t> values(elements);
    std::minstd_rand random;
    std::uniform_real_distribution<float> weight(-0.1f, 0.1f);
    for (std::uint16_t& value : values) value = std::bit_cast<std::uint32_t>(weight(random)) >> 16;

    std::FILE* file = std::tmpfile();
    if (file != nullptr) {
      if (std::fwrite(values.data(), 1, bytes_, file) == bytes_ && std::fflush(file) == 0) {
        data_ = mmap(nullptr, bytes_, PROT_READ, MAP_SHARED, fileno(file), 0);
      }
      std::fclose(file);
    }
    if (data_ == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "checkpoint");
  }

  Checkpoint(const Checkpoint&) = delete;
  Checkpoint& operator=(const Checkpoint&) = delete;
  ~Checkpoint() { munmap(data_, bytes_); }

  /// Views of the file's next `count` matrices. A real file's header says where each one lies.
  std::vector<halmoe::ConstTensor> matrices(int count, std::int64_t rows, std::int64_t columns) {
    std::vector<halmoe::ConstTensor> views;
    for (int i = 0; i < count; ++i, position_ += rows * columns) {
      views.emplace_back(static_cast<const std::uint16_t*>(data_) + position_, halmoe::DType::bf16,
                         halmoe::Dims{rows, columns});
    }
    return views;
  }

 private:
  void* data_ = MAP_FAILED;
  std::size_t bytes_;
  std::int64_t position_ = 0;
};

}  // namespace engine
