#pragma once

#include <cstdint>

#include "fairmargin/execution.hpp"

namespace fairmargin {

using Column = std::int32_t;

/// One row's stored entries, by rising column. A dense row stores every column.
template <class Real>
struct Row {
  const Column* columns;
  const Real* values;
  Index size;
};

}  // namespace fairmargin
