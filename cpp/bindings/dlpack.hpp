// Arrays on a GPU, borrowed from DLPack capsules. A capsule is not consumed, so it keeps its
// array alive and frees it as usual.
#pragma once

#include <cstdint>

#include "convert.hpp"
#include "fairmargin/loss.hpp"

namespace fairmargin::bindings {

/// The layout of DLPack's DLTensor, with which the contents of a "dltensor" capsule begin.
struct DlTensor {
  enum Code : std::uint8_t { kInt = 0, kUnsigned = 1, kFloat = 2, kBool = 6 };

  char* data;
  std::int32_t device_type;
  std::int32_t device_id;
  std::int32_t ndim;
  std::uint8_t code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t* shape;
  const std::int64_t* strides;  ///< in elements; null if it is contiguous
  std::uint64_t byte_offset;

  [[nodiscard]] NumberType type() const {
    const auto is = [this](Code kind, std::uint8_t width) {
      return code == kind && bits == width && lanes == 1;
    };
    if (is(kFloat, 32)) return NumberType::kFloat32;
    if (is(kFloat, 64)) return NumberType::kFloat64;
    if (is(kBool, 8) || is(kUnsigned, 8)) return NumberType::kUint8;
    if (is(kInt, 8)) return NumberType::kInt8;
    if (is(kInt, 32)) return NumberType::kInt32;
    if (is(kInt, 64)) return NumberType::kInt64;
    throw py::value_error("Expected an array of a type that the loss kernels read.");
  }
};

inline const DlTensor& as_flat_tensor(py::handle capsule) {
  const auto& tensor = *static_cast<const DlTensor*>(capsule_contents(capsule, "dltensor"));
  if (tensor.ndim != 1) throw py::value_error("Expected an array with one dimension.");
  return tensor;
}

inline NumberColumn as_device_column(py::handle capsule, Index size) {
  const DlTensor& tensor = as_flat_tensor(capsule);
  const NumberColumn column{.values = tensor.data + tensor.byte_offset,
                            .type = tensor.type(),
                            .stride = tensor.strides && size > 1 ? tensor.strides[0] : 1};
  if (tensor.shape[0] != size ||
      reinterpret_cast<std::uintptr_t>(column.values) % (tensor.bits / 8) != 0) {
    throw py::value_error("Expected an aligned array as long as the logits.");
  }
  return column;
}

}  // namespace fairmargin::bindings
